"""Solve and install an environment.yml without conda: ``install_environment.py FILE PREFIX``.

``./run`` calls this from a small virtual environment that holds only py-rattler and PyYAML.
"""

import asyncio
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import yaml
from rattler import RepoDataRecord, VirtualPackage, VirtualPackageOverrides, install, solve
from rattler.exceptions import SolverError


async def choose_packages(channels: list[str], specs: list[str]) -> list[RepoDataRecord]:
    """The CPU builds or, where an NVIDIA driver is present, the CUDA builds and mamba-ssm."""
    system = [p.into_generic() for p in VirtualPackage.detect(VirtualPackageOverrides.from_env())]
    if any(package.name.normalized == "__cuda" for package in system):
        cuda = [spec.replace(" cpu*", " cuda*") for spec in specs]
        # Before 2.3, mamba-ssm imports names that transformers 5 has dropped.
        for scan in (["mamba-ssm>=2.3"], []):
            with suppress(SolverError):
                packages = await solve(channels, cuda + scan, virtual_packages=system)
                if not scan:
                    print("No mamba-ssm build fits, so the scan will use plain PyTorch.")
                return packages
        print("No CUDA build fits this NVIDIA driver, so the CPU builds are installed.")
    return await solve(channels, specs, virtual_packages=system)


async def main(file: str, prefix: str) -> None:
    environment = yaml.safe_load(Path(file).read_text())
    *specs, from_pip = environment["dependencies"]
    await install(await choose_packages(environment["channels"], specs), prefix)
    python = Path(prefix, "bin", "python")
    subprocess.check_call([python, "-m", "pip", "install", "--quiet", *from_pip["pip"]])
    # Unlike conda, rattler leaves bytecode to each first import, which may be unable to save it.
    subprocess.call([python, "-Wignore", "-m", "compileall", "-qq", "-j0", Path(prefix, "lib")])


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
