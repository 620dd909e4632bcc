"""Reads the files of a seed ISO."""

import io

import pycdlib


def seed_files(seed):
    image = pycdlib.PyCdlib()
    image.open_fp(io.BytesIO(seed.iso))
    assert image.pvd.volume_identifier.strip() == b"CIDATA"
    found = {}
    for name in next(image.walk(rr_path="/"))[2]:
        with image.open_file_from_iso(rr_path=f"/{name}") as file:
            found[name] = file.read().decode()
    return found
