import torch


def assert_close_by_column(actual, expected, tolerance):
    """Within `tolerance` of the largest entry of each column: float32 sums cancel below that."""
    assert torch.isfinite(actual).all()
    assert actual.shape == expected.shape
    if len(expected):
        error = (actual - expected).abs().amax(0) / expected.abs().amax(0).clamp(min=1e-12)
        assert error.max() <= tolerance, f"relative errors by column: {error.tolist()}"
