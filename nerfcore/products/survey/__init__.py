"""What a survey delivers: a mesh, rasters and a point cloud, each made in tiles."""
