"""`train imitation`. Only `network`, `learner` and `train` need PyTorch."""
