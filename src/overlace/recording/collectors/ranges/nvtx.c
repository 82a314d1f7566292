/* Every copy of NVTX in a process loads the library that NVTX_INJECTION64_PATH names, and lets it
 * fill a table of functions. NVTX turns those that are left out into no-ops.
 *
 * The numbers and layouts are NVTX's binary interface, stated here so that no header is needed. */
#include <stddef.h>

#include "ranges.h"

enum { EXPORT_TABLE_CALLBACKS = 1 };
enum { MODULE_CORE = 1, MODULE_DOMAINS = 5 };
enum { TEXT_ASCII = 1, TEXT_WIDE, TEXT_REGISTERED };

typedef void (*function)(void);

struct callbacks {
    size_t size;
    int (*get_table)(int module, function ***slots, unsigned *count);
};

struct attributes {
    uint16_t version, size;
    uint32_t category_colour_and_payload[7];
    int32_t text_kind;
    const void *text;
};
_Static_assert(offsetof(struct attributes, text) == 40, "as in nvtxEventAttributes_v2");

static const char *name_in(const struct attributes *given, char *buffer) {
    if (!given) return NULL;
    if (given->text_kind == TEXT_WIDE) return as_utf8(given->text, buffer);
    bool is_text = given->text_kind == TEXT_ASCII || given->text_kind == TEXT_REGISTERED;
    return is_text ? given->text : NULL;
}

static int64_t domain_start(const void *domain, const struct attributes *given) {
    char buffer[LONGEST_WIDE_NAME_BYTES];
    (void)domain;
    return overlace_range_begin(name_in(given, buffer));
}

static void domain_end(const void *domain, int64_t id) {
    (void)domain;
    overlace_range_end(id);
}

static int domain_push(const void *domain, const struct attributes *given) {
    char buffer[LONGEST_WIDE_NAME_BYTES];
    return push_range(domain, name_in(given, buffer));
}

static int64_t start(const struct attributes *given) { return domain_start(NULL, given); }

static int64_t start_wide(const wchar_t *name) {
    return start(&(struct attributes){.text_kind = TEXT_WIDE, .text = name});
}

static int push(const struct attributes *given) { return domain_push(NULL, given); }

static int push_ascii(const char *name) { return push_range(NULL, name); }

static int push_wide(const wchar_t *name) {
    return push(&(struct attributes){.text_kind = TEXT_WIDE, .text = name});
}

static int pop(void) { return pop_range(NULL); }

/* The handle of a domain, or of a registered string, is its kept text. */
static const char *kept_wide_text(const wchar_t *text) {
    char buffer[LONGEST_WIDE_NAME_BYTES];
    return kept_text(as_utf8(text, buffer));
}

static const char *register_ascii(const void *domain, const char *text) {
    (void)domain;
    return kept_text(text);
}

static const char *register_wide(const void *domain, const wchar_t *text) {
    (void)domain;
    return kept_wide_text(text);
}

static const struct {
    int module;
    unsigned slot;
    function ours;
} HANDLERS[] = {
    {MODULE_CORE, 4, (function)start},
    {MODULE_CORE, 5, (function)overlace_range_begin},
    {MODULE_CORE, 6, (function)start_wide},
    {MODULE_CORE, 7, (function)overlace_range_end},
    {MODULE_CORE, 8, (function)push},
    {MODULE_CORE, 9, (function)push_ascii},
    {MODULE_CORE, 10, (function)push_wide},
    {MODULE_CORE, 11, (function)pop},
    {MODULE_DOMAINS, 2, (function)domain_start},
    {MODULE_DOMAINS, 3, (function)domain_end},
    {MODULE_DOMAINS, 4, (function)domain_push},
    {MODULE_DOMAINS, 5, (function)pop_range},
    {MODULE_DOMAINS, 10, (function)register_ascii},
    {MODULE_DOMAINS, 11, (function)register_wide},
    {MODULE_DOMAINS, 12, (function)kept_text},
    {MODULE_DOMAINS, 13, (function)kept_wide_text},
};

EXPORTED int InitializeInjectionNvtx2(const void *(*get_export_table)(uint32_t)) {
    const struct callbacks *callbacks = get_export_table(EXPORT_TABLE_CALLBACKS);
    if (!callbacks || callbacks->size < sizeof *callbacks) return 0;
    for (size_t i = 0; i < sizeof HANDLERS / sizeof *HANDLERS; i++) {
        function **slots;
        unsigned count, slot = HANDLERS[i].slot;
        if (callbacks->get_table(HANDLERS[i].module, &slots, &count) && slot < count && slots[slot])
            *slots[slot] = HANDLERS[i].ours;
    }
    return 1;
}
