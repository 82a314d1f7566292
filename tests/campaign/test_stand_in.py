import ctypes
import os

from tests.irregular.cuda_on_cpu import _gxx, load


def test_a_runtime_that_pytorch_loaded_does_not_replace_the_stand_in():
    def library(source, *needed):
        return str(_gxx(f'extern "C" {{ {source} }}', "-shared", "-fPIC", *needed))

    ctypes.CDLL(library("int rival_last_error() { return 35; }"), os.RTLD_GLOBAL)
    stand_in = library("int rival_last_error() { return 0; }")
    kernel = library("int rival_last_error(); int run() { return rival_last_error(); }", stand_in)

    assert load(kernel).run() == 0
