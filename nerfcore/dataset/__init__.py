"""The training views as a COLMAP project, for trainers other than ours."""
