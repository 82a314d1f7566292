"""Cuts a program down to its device code, for when nvcc or a host library is missing."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from uuid import uuid4

from overlace.costs.ptx.signatures import COMMENT

# Headers that kernels can do without: those of C, C++ and POSIX, and of libraries for the host.
HOST_HEADER = re.compile(
    r"\w+|(std\w+|math|float|limits|string|assert|time|ctype|errno|inttypes|unistd|fcntl|malloc"
    r"|memory|getopt|pthread|omp|mpi|nccl|windows|cuda|cuda_runtime\w*|cuda_profiler_api|Python"
    r"|device_launch_parameters|cu(blas|dnn|fft|sparse|solver)\w*|curand|nvToolsExt"
    r"|helper_(cuda|functions|timer|string|image))\.h"
    r"|(sys|bits|thrust|torch|ATen|c10|pybind11|opencv2|nvtx3|GL)/.*"
)
_DIRECTIVE = r"^[ \t]*#(?:.*\\\n)*.*"
_LITERAL = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'"""
_NOT_CODE = re.compile(f"{_LITERAL}|{_DIRECTIVE}", re.MULTILINE)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)[>"]', re.MULTILINE)
# A launch whose template arguments need nothing from the function around it.
_LAUNCH = re.compile(r"([\w:]+<(?:[\d ,]|\b(?:true|false|float|double|int|unsigned)\b)+>)\s*<<<")
_DECLARATOR = re.compile(r"\s*\w*\s*;")
_SCOPE = re.compile(r"\s*(namespace[\s\w:]*|extern\s*)\{")
_FOR_DEVICE = re.compile(r"\b(__(global|device|constant|managed)__|constexpr)\b")
_TYPE = re.compile(r"\s*(typedef|enum|struct|class|union)\b")
_CONSTANT = re.compile(r"\s*((static\s+)?const\b[^(*]*=|using\b(?!.*\bstd\b)|namespace\b)|\s*;")
# What device code most often takes from the headers that are left out.
_STAND_INS = """
#ifdef __CUDACC_RTC__
typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long long int64_t;
typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t, uint;
typedef unsigned long long uint64_t;
#define FLT_MAX 3.402823466e+38f
#define INFINITY __int_as_float(0x7f800000)
#define M_PI 3.14159265358979323846
#else
#include <algorithm>
#include <cassert>
#include <cfloat>
#include <cstdint>
#include <cstdio>
#include <limits>
#endif
"""


def device_code(text: str, path: Path, include_dirs: Sequence[Path]) -> str:
    """With the program's own headers pasted in, and cut likewise. Lines keep their numbers."""
    seen: set[Path] = set()

    def cut(text: str, path: Path, name: str) -> str:
        code = _without_host_code(text)

        def pasted(include: re.Match[str]) -> str:
            places = (folder / include[1] for folder in (path.parent, *include_dirs))
            header = next((place.resolve() for place in places if place.is_file()), None)
            if HOST_HEADER.fullmatch(include[1]) and (not header or "<" in include[0]):
                return ""
            if header is None or header in seen:
                return "" if header else include[0]
            seen.add(header)
            inner = cut(header.read_text("utf-8-sig", errors="replace"), header, str(header))
            line = code.count("\n", 0, include.start()) + 1
            return f"{inner}\n#line {line} {json.dumps(name, ensure_ascii=False)}\n"

        return f"#line 1 {json.dumps(name, ensure_ascii=False)}\n{_INCLUDE.sub(pasted, code)}"

    code = cut(text, path, path.name)
    halves = (
        "#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n" if re.search("half|bfloat", code) else ""
    )
    return _STAND_INS + halves + code


def _without_host_code(text: str) -> str:
    text = re.sub(f"({_LITERAL})|{COMMENT}", lambda match: match[1] or _blank(match[0]), text)
    code = _NOT_CODE.sub(lambda match: _blank(match[0]), text)
    kept, start, depth = [], 0, 0
    for mark in re.finditer(r"[{};]", code):
        declaration = code[start : mark.end()]
        opens_scope = _SCOPE.fullmatch(declaration)
        depth += 0 if opens_scope else {"{": 1, "}": -1, ";": 0}[mark[0]]
        # A type or an initialiser runs on to its semicolon.
        if depth > 0 or (mark[0] == "}" and not depth and _DECLARATOR.match(code, mark.end())):
            continue
        original, head = text[start : mark.end()], declaration.partition("{")[0]
        head = re.sub(r"\btemplate\s*<[^>]*>", "", head)
        is_type = _TYPE.match(head) and ("std::" not in declaration or "__device__" in declaration)
        if not (
            opens_scope or depth or is_type or _FOR_DEVICE.search(head) or _CONSTANT.match(head)
        ):
            lines = re.split(f"(?m)({_DIRECTIVE})", original)  # Directives stay.
            original = "".join(part if at % 2 else _blank(part) for at, part in enumerate(lines))
            for launched in dict.fromkeys(_LAUNCH.findall(declaration)):
                original += (
                    f" __device__ void* kept_{uuid4().hex}() {{ return (void*){launched}; }}"
                )
        kept.append(original)
        start, depth = mark.end(), 0
    return "".join([*kept, text[start:]])


def _blank(text: str) -> str:
    return re.sub(r".", " ", text)
