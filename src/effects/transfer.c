#include "effects/transfer.h"

#include "base/options.h"
#include "base/text.h"
#include <busker/projector.h>
#include <limits.h>
#include <pthread.h>
#include <sys/socket.h>

enum { LONGEST_MS = INT_MAX - 1000 };

struct bsk_transfer_pool {
    const char *schemes;
    char *ca_file, *proxy;
    long timeout_ms, connect_timeout_ms;
    pthread_mutex_t lock;
    bsk_transfer *idle;
};

bsk_err bsk_keep_text(const char *text, char **out) {
    *out = text ? bsk_duplicate(NULL, bsk_text(text)) : NULL;
    return text && !*out ? bsk_no_memory() : BSK_OK;
}

/* libcurl's own complaint about a proxy would quote its password. */
static bsk_err check_proxy(const char *proxy) {
    bsk_target target;
    bsk_err err = bsk_target_of(NULL, bsk_text(proxy), "http,https,socks5,socks5h", &target);
    return err ? bsk_wrap(err, "the proxy") : BSK_OK;
}

/* Starts or ends one use of libcurl, which counts them. It guards that count itself since 7.84. */
static CURLcode use_curl(bool start) {
#if !CURL_AT_LEAST_VERSION(7, 84, 0)
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
#endif
    CURLcode code = CURLE_OK;
    if (start) code = curl_global_init(CURL_GLOBAL_DEFAULT);
    else curl_global_cleanup();
#if !CURL_AT_LEAST_VERSION(7, 84, 0)
    pthread_mutex_unlock(&lock);
#endif
    return code;
}

bsk_err bsk_transfer_pool_open(const bsk_transfer_options *options, bsk_transfer_pool **out) {
    *out = NULL;
    if (options->timeout_ms < 0 || options->connect_timeout_ms < 0)
        return bsk_fail(BSK_EINVAL, "a timeout cannot be negative");
    CURLcode code = use_curl(true);
    if (code) return bsk_fail(BSK_ESYSTEM, "libcurl: %s", curl_easy_strerror(code));
    bsk_transfer_pool *pool = bsk_alloc(NULL, sizeof *pool);
    if (!pool) {
        use_curl(false);
        return bsk_no_memory();
    }
    *pool = (bsk_transfer_pool){
        .schemes = options->schemes,
        .timeout_ms = BSK_MIN(options->timeout_ms, LONGEST_MS),
        .connect_timeout_ms = BSK_MIN(options->connect_timeout_ms, LONGEST_MS),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    bsk_err err = options->proxy ? check_proxy(options->proxy) : BSK_OK;
    if (!err) err = bsk_keep_text(options->proxy, &pool->proxy);
    if (!err) err = bsk_keep_text(options->ca_file, &pool->ca_file);
    if (err) bsk_transfer_pool_close(pool);
    else *out = pool;
    return err;
}

/* libcurl says QUIT to a mail server and waits for the answer, and nothing can interrupt that. With
 * the reading side shut down, the wait ends at once. */
static void destroy(bsk_transfer *transfer) {
    curl_socket_t socket = CURL_SOCKET_BAD;
    curl_easy_getinfo(transfer->curl, CURLINFO_ACTIVESOCKET, &socket);
    if (socket != CURL_SOCKET_BAD) shutdown(socket, SHUT_RD);
    curl_easy_cleanup(transfer->curl);
    bsk_free(NULL, transfer);
}

void bsk_transfer_pool_close(bsk_transfer_pool *pool) {
    if (!pool) return;
    for (bsk_transfer *transfer; (transfer = pool->idle);) {
        pool->idle = transfer->next_idle;
        destroy(transfer);
    }
    bsk_free(NULL, pool->ca_file);
    bsk_free(NULL, pool->proxy);
    bsk_free(NULL, pool);
    use_curl(false);
}

static bsk_transfer *borrow(bsk_transfer_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    bsk_transfer *transfer = pool->idle;
    if (transfer) pool->idle = transfer->next_idle;
    pthread_mutex_unlock(&pool->lock);
    if (transfer) return transfer;

    transfer = bsk_alloc(NULL, sizeof *transfer);
    if (transfer && (transfer->curl = curl_easy_init())) return transfer;
    bsk_free(NULL, transfer);
    return NULL;
}

static size_t discard(char *data, size_t one, size_t size, void *user) {
    (void)data, (void)one, (void)user;
    return size;
}

static bsk_err check_wanted(const bsk_transfer *transfer) {
    if (bsk_storage_interrupted()) return bsk_fail(BSK_ECLOSED, "the transfer was interrupted");
    return transfer->watch ? transfer->watch(transfer->user) : BSK_OK;
}

static int on_progress(void *user, curl_off_t to_receive, curl_off_t received, curl_off_t to_send,
                       curl_off_t sent) {
    (void)to_receive, (void)received, (void)to_send, (void)sent;
    bsk_transfer *transfer = user;
    bsk_err err = check_wanted(transfer);
    if (err && !transfer->abort) {
        transfer->abort = err;
        bsk_copy_line(transfer->abort_text, sizeof transfer->abort_text, bsk_text(bsk_detail()));
    }
    return err != BSK_OK;
}

bsk_transfer *bsk_transfer_begin(bsk_transfer_pool *pool, const bsk_target *target) {
    bsk_transfer *transfer = borrow(pool);
    if (!transfer) return NULL;
    *transfer = (bsk_transfer){.curl = transfer->curl};
    BSK_SET(transfer, CURLOPT_ERRORBUFFER, transfer->error);
    BSK_SET(transfer, CURLOPT_URL, target->text);
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    BSK_SET(transfer, CURLOPT_PROTOCOLS_STR, pool->schemes);
#else
    long web = CURLPROTO_HTTP | CURLPROTO_HTTPS, mail = CURLPROTO_SMTP | CURLPROTO_SMTPS;
    BSK_SET(transfer, CURLOPT_PROTOCOLS, strstr(pool->schemes, "smtp") ? mail : web);
#endif
    BSK_SET(transfer, CURLOPT_NOSIGNAL, 1L);
    BSK_SET(transfer, CURLOPT_WRITEFUNCTION, discard);
    /* Left unset, these two come from the environment. */
    BSK_SET(transfer, CURLOPT_PROXY, BSK_OR(pool->proxy, ""));
    BSK_SET(transfer, CURLOPT_NOPROXY, "");
    BSK_SET(transfer, CURLOPT_TIMEOUT_MS, pool->timeout_ms);
    BSK_SET(transfer, CURLOPT_CONNECTTIMEOUT_MS, pool->connect_timeout_ms);
    BSK_SET(transfer, CURLOPT_XFERINFOFUNCTION, on_progress);
    BSK_SET(transfer, CURLOPT_XFERINFODATA, transfer);
    BSK_SET(transfer, CURLOPT_NOPROGRESS, 0L);
    if (pool->ca_file) {
        BSK_SET(transfer, CURLOPT_CAINFO, pool->ca_file);
        BSK_SET(transfer, CURLOPT_CAPATH, (char *)NULL); /* or the system's would count too */
    }
    return transfer;
}

static bsk_err kind_of(CURLcode code) {
    switch (code) {
    case CURLE_OUT_OF_MEMORY: return BSK_ENOMEM;
    case CURLE_OPERATION_TIMEDOUT: return BSK_ETIMEOUT;
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT: return BSK_EUNREACHABLE;
    case CURLE_LOGIN_DENIED:
    case CURLE_USE_SSL_FAILED:
    case CURLE_PEER_FAILED_VERIFICATION: return BSK_EDENIED;
    default: return BSK_ENET;
    }
}

bsk_err bsk_transfer_run(bsk_transfer *transfer) {
    if (!transfer->code) transfer->code = curl_easy_perform(transfer->curl);
    if (!transfer->code) return BSK_OK;
    if (transfer->code == CURLE_ABORTED_BY_CALLBACK && transfer->abort)
        return bsk_fail(transfer->abort, "%s", transfer->abort_text);
    const char *cause = *transfer->error ? transfer->error : curl_easy_strerror(transfer->code);
    return bsk_fail(kind_of(transfer->code), "%s", cause);
}

long bsk_transfer_status(const bsk_transfer *transfer) {
    long status = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

int64_t bsk_transfer_retry_after_s(const bsk_transfer *transfer) {
    curl_off_t seconds = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RETRY_AFTER, &seconds);
    return BSK_MIN(BSK_MAX(seconds, 0), INT_MAX);
}

/* libcurl may keep a connection that has failed, and the next mail would then get a late reply that
 * was meant for this one. */
void bsk_transfer_end(bsk_transfer_pool *pool, bsk_transfer *transfer) {
    curl_easy_reset(transfer->curl); /* it forgets the options and keeps the connections */
    if (transfer->code) {
        destroy(transfer);
        return;
    }
    pthread_mutex_lock(&pool->lock);
    transfer->next_idle = pool->idle;
    pool->idle = transfer;
    pthread_mutex_unlock(&pool->lock);
}
