from cntkpy._formats.legacy.versions import CURRENT_CNTK_MODEL_VERSION, READABLE_MODEL_VERSIONS


def test_the_legacy_model_version_does_not_change_unnoticed():
    """A new number needs the reader to know what that version stores."""
    assert CURRENT_CNTK_MODEL_VERSION == max(READABLE_MODEL_VERSIONS) == 31
    assert 28 in READABLE_MODEL_VERSIONS
