"""Stands in for Hexagon-MLIR's compiled Python extension, inside the environment that has its launcher.

The passes are the real ones. The object is for this machine, so that the stand-in board can run it.
"""

import json
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace


def _parse(path, context):
    return {"text": Path(path).read_text()}


def _translate(wanted, module, options):
    if not all(isinstance(value, str) for value in options.values()):
        raise RuntimeError("Unable to cast Python instance to C++ type")
    text = module.pop("text")  # the real one rewrites the module, which cannot then be used again
    command = [os.environ["STAND_IN_COMPILER"], wanted, json.dumps(options)]
    done = subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE)
    if done.returncode == 134:  # the real passes run in this process, so a failed assertion ends it
        os.abort()
    if done.returncode != 0:
        raise RuntimeError("Failed to convert Triton Linalg to LLVM MLIR.")
    return done.stdout


ir = SimpleNamespace(context=object)
passes = None
qcom_hexagon_backend = SimpleNamespace(
    load_dialects=lambda context: None,
    parse_mlir_module_from_file=_parse,
    translate_linalg_to_obj=lambda module, options: [_translate("object", module, options)],
    translate_linalg_to_llvmir=lambda module, options: _translate("llvm", module, options).decode(),
)
