"""The findings' patches must keep up with the code, or their commands stop working."""

import pytest

from onramp_lab import ROOT
from onramp_lab.system.process import run

PATCHES = sorted((ROOT / "artifact/findings/patches").glob("*.patch"))


@pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch.stem)
def test_a_patch_applies(patch):
    changed = run(["git", "apply", "--check", "--numstat", patch], cwd=ROOT)
    assert changed, "the patch changes no file"
