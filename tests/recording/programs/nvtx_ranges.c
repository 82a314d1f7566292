/* Every way to make a range, through the real NVTX headers. */
#include <assert.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#define WITH(kind, field, value)                                                     \
    &(nvtxEventAttributes_t){.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE, \
                             .messageType = kind, .message.field = value}
#define ASCII(text) WITH(NVTX_MESSAGE_TYPE_ASCII, ascii, text)
#define REGISTERED(handle) WITH(NVTX_MESSAGE_TYPE_REGISTERED, registered, handle)

static void *nest(void *handed_over) {
    assert(nvtxRangePop() < 0);
    for (int depth = 0; depth < 100; depth++) assert(nvtxRangePushA("deep") == depth);
    for (int depth = 99; depth >= 0; depth--) assert(nvtxRangePop() == depth);
    if (handed_over) nvtxRangeEnd(*(nvtxRangeId_t *)handed_over);
    return NULL;
}

int main(void) {
    nvtxDomainHandle_t domain = nvtxDomainCreateA("solver");
    nvtxStringHandle_t kept = nvtxDomainRegisterStringA(domain, "registered");
    nvtxMarkA("marks are left out");

    assert(nvtxRangePushA("outer") == 0);
    assert(nvtxDomainRangePushEx(domain, REGISTERED(kept)) == 0);
    assert(nvtxRangePushW(L"wide \u00e9\u4e16\U0001F600") == 1);
    assert(nvtxRangePushEx(WITH(NVTX_MESSAGE_TYPE_UNICODE, unicode, L"attributes")) == 2);
    assert(nvtxDomainRangePop(nvtxDomainCreateW(L"solver")) == 0);
    assert(nvtxDomainRangePop(domain) < 0);
    nvtxRangePop();
    nvtxRangePop();

    nvtxRangeId_t handed_over = nvtxRangeStartA("handed over"), wide = nvtxRangeStartW(L"start w");
    nvtxRangeId_t plain = nvtxRangeStartEx(ASCII("start ex"));
    nvtxRangeId_t in_domain =
        nvtxDomainRangeStartEx(domain, REGISTERED(nvtxDomainRegisterStringW(domain, L"kept w")));
    nvtxRangeEnd(wide);
    nvtxDomainRangeEnd(domain, in_domain);
    nvtxRangeEnd(plain);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, nest, i ? NULL : &handed_over);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    nvtxRangePushEx(WITH(NVTX_MESSAGE_UNKNOWN, ascii, NULL));
    nvtxRangePop();

    if (!fork()) {
        nvtxDomainRangePushEx(domain, REGISTERED(kept));
        nvtxDomainRangePop(domain);
        nvtxRangePop();
        _exit(0);
    }
    wait(NULL);
    assert(nvtxRangePop() == 0);
    nvtxRangePushA("never ended");
}
