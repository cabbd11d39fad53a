"""The clusters that TensorFlow hands to XLA."""
