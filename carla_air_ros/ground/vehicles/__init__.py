"""The command and status topics of cars and walkers."""
