"""A picture of splats, from any back end."""


def rendered(splats, kernels, camera, background):
    screen = kernels.project(splats.parameters, camera, splats.degree)
    return kernels.rasterize(screen, camera.width, range(camera.height), background).image
