"""Finds the program that the wheel has installed."""

from importlib.metadata import files


def binary() -> str:
    for file in files("paceline") or []:
        if file.parts[-2:] == ("bin", "paceline"):
            return str(file.locate())
    raise FileNotFoundError("this installation of paceline has no program; install its wheel again")
