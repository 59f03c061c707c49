"""3D Gaussian splatting."""
