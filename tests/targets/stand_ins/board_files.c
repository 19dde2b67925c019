// Linked with --wrap=fopen, so that a program on a stand-in board finds /data inside the board's folder.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

FILE *__real_fopen(const char *path, const char *mode);

FILE *__wrap_fopen(const char *path, const char *mode) {
  char moved[4096];
  const char *board = getenv("BOARD");
  snprintf(moved, sizeof moved, "%s%s", board && !strncmp(path, "/data/", 6) ? board : "", path);
  return __real_fopen(moved, mode);
}
