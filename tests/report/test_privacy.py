import pytest

from nas_attn.report.privacy import private, without_names


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/home/a b/ward/photos", "photos"),
        ("/home/a/net.py:build", "net.py:build"),
        (r"C:\Users\a\weights.pt", "weights.pt"),
        ("OSError: cannot read '/data/my scans/P12.png' today", "OSError: cannot read an image today"),
        ("KeyError in /srv/code/net.py, line 3: P12_a.JPG", "KeyError in net.py, line 3: an image"),
        ("see https://example.org/a/b for 3/5 kernels", "see https://example.org/a/b for 3/5 kernels"),
    ],
)
def test_paths_and_image_names_are_left_out(text, shown):
    assert private({"key": [text, 3]}) == {"key": [shown, 3]}


def test_a_note_of_format_1_keeps_its_count():
    assert (
        without_names("Found 2 images with more than one label: P1, P2.") == "Found 2 images with more than one label."
    )
