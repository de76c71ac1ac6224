"""Metadata is in pyproject.toml. This copies conf/ and the recipes' settings into the wheel."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithSettings(build_py):
    def run(self) -> None:
        super().run()
        for source in [*Path().glob("conf/**/*.yaml"), *Path().glob("egs2/*/*/recipe.yaml")]:
            target = Path(self.build_lib, "espnet_dropdim", "share", source)
            self.mkpath(str(target.parent))
            self.copy_file(str(source), str(target))


setup(cmdclass={"build_py": BuildWithSettings})
