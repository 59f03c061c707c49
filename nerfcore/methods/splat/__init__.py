"""3D Gaussian splatting. Nothing here knows of files or ranks."""
