"""Files that dncm did not write are never replaced."""

import shutil

import pytest

import dncm


@pytest.mark.parametrize("name", ["index.html", "logo.svg", "photo.png"])
def test_picture_overwrites_only_signed_files(command, tmp_path, name):
    show_command = f"show ntm/copy --out {name} --input"
    assert command(f"{show_command} 0")[0] == 0
    signed_content = (tmp_path / name).read_bytes()
    assert command(f"{show_command} 1")[0] == 0
    assert (tmp_path / name).read_bytes() != signed_content

    user_content = b"<p>Mine, with a picture.</p>\n" * 9 + signed_content + b"<p>The end.</p>"
    (tmp_path / name).write_bytes(user_content)
    status, _, stderr = command(f"{show_command} 0")
    assert status == 2
    assert "dncm did not write it" in stderr
    assert (tmp_path / name).read_bytes() == user_content


def test_report_and_demo_overwrite_only_signed_files(copy_run, tmp_path):
    run = shutil.copytree(copy_run, tmp_path / "run")
    for filename, write_outputs in [
        ("report.html", dncm.report),
        ("learned.png", dncm.demo),
        ("learned.py", dncm.demo),
    ]:
        (run / filename).write_text("mine")
        with pytest.raises(dncm.UserError, match=f"{filename} exists, and dncm did not write it"):
            write_outputs(run)
        assert (run / filename).read_text() == "mine"
        (run / filename).unlink()
