#ifndef OVERLACE_RANGES_H
#define OVERLACE_RANGES_H

#include <wchar.h>

#include "log.h"

#define LONGEST_WIDE_NAME_BYTES 4096

/* recording/ranges.py calls these two. Any thread may end a range, in any order. */
EXPORTED int64_t overlace_range_begin(const char *name);
EXPORTED void overlace_range_end(int64_t id);

/* Each thread has a stack for each domain. Both return the range's depth, or -1. */
int push_range(const void *domain, const char *name);
int pop_range(const void *domain);

/* A copy that is never freed. Equal texts give the same pointer. */
const char *kept_text(const char *text);
/* Unlike wcstombs, this does not depend on the program's locale. */
const char *as_utf8(const wchar_t *text, char buffer[LONGEST_WIDE_NAME_BYTES]);

#endif
