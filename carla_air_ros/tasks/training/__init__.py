"""The verb `train`. Its networks need the extra `train`, which has PyTorch and Stable-Baselines3."""
