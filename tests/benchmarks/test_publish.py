"""The manual's generated tables follow its data files, and runs merge into those."""

import shutil
from pathlib import Path

import pytest

from benchmarks import publish, table
from benchmarks.figures import Line

ROOT = Path(__file__).parents[2]
CROP, POOL = "layers/unet_crop/last/float32", "layers/c3d_pool2/last/float32"


def test_the_pages_show_what_the_data_files_hold():
    for path, text in publish.pages(ROOT).items():
        assert path.read_text("utf-8") == text, "run `python -m benchmarks.publish h100`"


def test_a_run_replaces_only_what_it_measured():
    recorded = [Line("GPU", CROP, "op", 1, {"default": 9, "tuned": 8, "jax": 7}, {"pytorch": "no"})]
    run = [
        Line("GPU", CROP, "op", 2, {"default": 5, "pytorch": 6}, {"tuned": "off by 9%"}),
        Line("GPU", POOL, "op", 3, {"tuned": 4}),
    ]
    assert publish.merged(recorded, run) == [
        run[1],
        Line("GPU", CROP, "op", 2, {"default": 5, "pytorch": 6, "jax": 7}, {"tuned": "off by 9%"}),
    ]


def test_a_run_reaches_the_page_unless_it_is_of_another_device(tmp_path, capsys):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "README.md", tmp_path)
    (tmp_path / "docs/cpu.csv").unlink()
    run = tmp_path / "results.csv"
    table.write([Line("CPU", CROP, "op", 1, {"tuned": 4, "pytorch": 2})], run)
    publish.main(["cpu", str(run)], tmp_path)
    assert "| unet_crop/last/float32 | PyTorch | 0.50" in (
        tmp_path / "docs/performance.md"
    ).read_text("utf-8")
    assert "1 of the layers | 25% | 0.50" in (tmp_path / "README.md").read_text("utf-8")

    with pytest.raises(SystemExit):
        publish.main(["h100", str(run)], tmp_path)
    assert "the times are of CPU and of NVIDIA H100" in capsys.readouterr().err
    assert (tmp_path / "docs/h100.csv").read_bytes() == (ROOT / "docs/h100.csv").read_bytes()
