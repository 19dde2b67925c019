// Stands in for the SDK's header, and for what the DSP's C library declares without being asked.
#pragma once
#include <malloc.h>
#include <stdio.h>
#include <string.h>

#include <stdexcept>

#define FARF(level, ...) fprintf(stderr, __VA_ARGS__)
