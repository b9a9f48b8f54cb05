"""`land`: a drone lands on the roof of a moving car."""
