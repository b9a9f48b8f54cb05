"""`train imitation`. Only `network`, `fitting` and `train` need PyTorch."""
