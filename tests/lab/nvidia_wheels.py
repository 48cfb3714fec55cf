"""NVIDIA's real wheels from the user's package index, which all the lab's toolkits are made of."""

import json

from lab.caches import DOWNLOADS, cached, fetch


def lock_releases(folder, wanted):
    folder.mkdir()
    for release, components in wanted.items():
        playbook = folder / f"{release}.yaml"
        toolkit = {"version": release, "source": "pypi", "components": components}
        playbook.write_text(json.dumps({"stack": {"toolkits": [toolkit]}}))
        fetch(playbook)


def fetch_wheels(wanted):
    """`wanted` lists each release's components. Maps both to (version, file name, path)."""
    folder = cached("nvidia-locks", lock_releases, wanted)
    found = {}
    for release in wanted:
        lock = json.loads((folder / f"{release}.lock").read_text())
        found[release] = {
            one["component"]: (
                one["version"],
                one["file"],
                DOWNLOADS / "gpuform/v1" / one["sha256"],
            )
            for one in lock["toolkits"][0]["platforms"][0]["artifacts"]
        }
        # Someone may have emptied the download cache since.
        if not all(path.exists() for _, _, path in found[release].values()):
            fetch(folder / f"{release}.yaml")
    return found
