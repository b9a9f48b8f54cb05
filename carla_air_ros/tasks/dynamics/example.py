"""Builds the bicycle model of config/bicycle as an FMU for this machine."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import fmpy

from carla_air_ros.errors import ConfigError
from carla_air_ros.resources import config_file

NAME = "bicycle"
_HEADERS = Path(fmpy.__file__).parent / "c-code"
_FMI_ERROR = 3


class _Variable(NamedTuple):
    """One row of the example's variables.json."""

    causality: str
    name: str
    unit: str
    start: Any
    description: str


def signals_file() -> Path:
    return config_file(f"{NAME}/signals.yaml")


def _add_variable(parent: Element, variable: _Variable, reference: int, fmi: int) -> None:
    is_flag = isinstance(variable.start, bool)
    general = {"name": variable.name, "valueReference": str(reference), "description": variable.description}
    general["causality"] = variable.causality
    general["variability"] = (
        "discrete" if is_flag else "fixed" if variable.causality == "parameter" else "continuous"
    )
    typed = {"unit": variable.unit} if variable.unit else {}
    typed |= {} if variable.start is None else {"start": json.dumps(variable.start)}
    if variable.causality == "parameter" and not variable.name.startswith("start_"):
        typed["min"] = "0"  # a negative friction or mass would run, and give nonsense
    if fmi == 2:
        SubElement(SubElement(parent, "ScalarVariable", general), "Boolean" if is_flag else "Real", typed)
    else:
        SubElement(parent, "Boolean" if is_flag else "Float64", general | typed)


def _model_description(variables: list[_Variable], token: str, fmi: int) -> bytes:
    identity = {
        "fmiVersion": f"{fmi}.0",
        "modelName": NAME,
        "guid" if fmi == 2 else "instantiationToken": token,
    }
    root = Element("fmiModelDescription", identity)
    SubElement(root, "CoSimulation", modelIdentifier=NAME, canHandleVariableCommunicationStepSize="true")
    units = SubElement(root, "UnitDefinitions")
    for unit in sorted({variable.unit for variable in variables} - {""}):
        SubElement(units, "Unit", name=unit)
    SubElement(root, "DefaultExperiment", stepSize="0.001")
    listed, structure = SubElement(root, "ModelVariables"), SubElement(root, "ModelStructure")
    for reference, variable in enumerate(variables):
        _add_variable(listed, variable, reference, fmi)
    for role in ("Output", "InitialUnknown"):
        parent = SubElement(structure, f"{role}s") if fmi == 2 else structure
        for reference in (n for n, variable in enumerate(variables) if variable.causality == "output"):
            if fmi == 2:
                SubElement(parent, "Unknown", index=str(reference + 1))
            else:
                SubElement(parent, role, valueReference=str(reference))
    indent(root)
    return tostring(root, "UTF-8", xml_declaration=True)


def _header(variables: list[_Variable], token: str) -> str:
    names = ", ".join(variable.name.upper() for variable in variables)
    starts = ", ".join(repr(float(variable.start or 0)) for variable in variables)
    return (
        f'#define TOKEN "{token}"\nenum {{ {names}, VARIABLE_COUNT }};\n#define START_VALUES {{{starts}}}\n'
    )


def _refusals(wrapper: Path, fmi: int) -> str:
    """C stubs for the FMI functions that the model lacks.

    An importer may look up every function of the standard, so those that the model has no use for fail.
    """
    every = re.findall(r"FMI\d_Export \w+TYPE\s+(\w+);", (_HEADERS / f"fmi{fmi}Functions.h").read_text())
    own = re.findall(r"(fmi\d\w+)\(", wrapper.read_text())
    return "".join(
        f"void *{name}(void) {{ return 0; }}\n"
        if "Instantiate" in name
        else f"int {name}(void) {{ return {_FMI_ERROR}; }}\n"
        for name in every
        if name not in own
    )


def build(fmi: int, sources: Path | None = None) -> bytes:
    """The FMU's file."""
    sources = sources or config_file(NAME)
    table = json.loads((sources / "variables.json").read_text())
    variables = [_Variable(kind, *row) for kind, rows in table.items() if kind != "version" for row in rows]
    token, wrapper = f"{{{uuid.uuid5(uuid.NAMESPACE_OID, repr(variables))}}}", sources / f"fmi{fmi}.c"
    with tempfile.TemporaryDirectory() as name:
        work, content = Path(name), Path(name, "content")
        binaries = content / "binaries" / (fmpy.platform if fmi == 2 else fmpy.platform_tuple)
        binaries.mkdir(parents=True)
        (content / "modelDescription.xml").write_bytes(_model_description(variables, token, fmi))
        (work / "variables.h").write_text(_header(variables, token))
        (work / "refusals.c").write_text(_refusals(wrapper, fmi))
        compiler = shlex.split(os.environ.get("CC") or "cc")
        flags: list[Any] = [
            "-shared",
            "-fPIC",
            "-O2",
            "-I",
            work,
            "-I",
            _HEADERS,
            "-o",
            binaries / f"{NAME}.so",
        ]
        command = [*compiler, *flags, sources / f"{NAME}.c", wrapper, work / "refusals.c", "-lm"]
        try:
            subprocess.run(command, check=True, capture_output=True, errors="replace")
        except OSError as error:
            raise ConfigError(
                f"the example needs a C compiler, but {compiler[0]}: {error.strerror}. Set CC."
            ) from None
        except subprocess.CalledProcessError as error:
            raise ConfigError(f"the example did not compile:\n{error.stderr}") from None
        return Path(shutil.make_archive(str(work / NAME), "zip", content)).read_bytes()
