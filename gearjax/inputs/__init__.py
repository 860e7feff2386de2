"""From raw windows to what a network takes: denoising, views, scaling and augmentation."""
