"""What the test kit takes from .env."""

import os

from fedify_netlify import load
from fedify_netlify.testing import LocalPlatform


async def test_a_database_on_another_machine_is_left_out(tmp_path):
    (tmp_path / "fedify-netlify.yaml").write_text("version: 1\n")
    (tmp_path / ".env").write_text(
        "FAR_DB=postgres://db.invalid/shop\nCOPIED_DB=${FAR_DB}\n"
        "NEAR_DB=postgres://localhost/shop\nSHOP_API=https://api.invalid\n"
    )
    async with LocalPlatform(load(tmp_path)):
        names = {"FAR_DB", "COPIED_DB", "NEAR_DB", "SHOP_API"} & os.environ.keys()
    assert names == {"NEAR_DB", "SHOP_API"}
