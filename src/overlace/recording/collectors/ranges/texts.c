/* Registered strings keep their text and not the log's number for it, which a fork would void. */
#include <stdlib.h>
#include <string.h>

#include "ranges.h"

#define BUCKETS 4096

struct kept {
    struct kept *next;
    char text[];
};

/* The lists only grow at their heads, so they need no lock that a fork could catch held. */
static struct kept *buckets[BUCKETS];

const char *kept_text(const char *text) {
    if (!text) text = "";
    size_t hash = 0;
    for (const char *letter = text; *letter; letter++) hash = hash * 31 + (unsigned char)*letter;
    struct kept **bucket = &buckets[hash % BUCKETS];
    for (;;) {
        struct kept *first = __atomic_load_n(bucket, __ATOMIC_ACQUIRE);
        for (struct kept *known = first; known; known = known->next)
            if (!strcmp(known->text, text)) return known->text;
        struct kept *added = malloc(sizeof *added + strlen(text) + 1);
        if (!added) return NULL;
        added->next = first;
        strcpy(added->text, text);
        if (__sync_bool_compare_and_swap(bucket, first, added)) return added->text;
        free(added);
    }
}

const char *as_utf8(const wchar_t *text, char buffer[LONGEST_WIDE_NAME_BYTES]) {
    static const unsigned char lead_bits[] = {0, 0xC0, 0xE0, 0xF0};
    char *next = buffer;
    for (; text && *text && next + 4 < buffer + LONGEST_WIDE_NAME_BYTES; text++) {
        uint32_t point = (uint32_t)*text;
        if (point > 0x10FFFF || (point >= 0xD800 && point <= 0xDFFF)) point = 0xFFFD;
        int following = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        *next++ = (char)(lead_bits[following] | point >> 6 * following);
        while (following--) *next++ = (char)(0x80 | (point >> 6 * following & 0x3F));
    }
    *next = 0;
    return buffer;
}
