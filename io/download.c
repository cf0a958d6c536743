/* Fetches a file through libcurl, and keeps it only if it has the checksum. */
#include <curl/curl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "datasets.h"
#include "format.h"

enum { CONNECT_SECONDS = 30, STALL_SECONDS = 60, STALL_BYTES_A_SECOND = 100, MAX_REDIRECTS = 10 };

typedef struct transfer {
    dlr_output output;
    EVP_MD_CTX *digest;
    uint64_t most_bytes;
    bool too_large;
} transfer;

static size_t on_data(char *data, size_t size, size_t count, void *state) {
    transfer *in = state;
    size_t bytes = size * count;
    in->too_large = in->output.position + bytes > in->most_bytes;
    bool kept =
        !in->too_large && dlr_output_write(&in->output, data, bytes) && EVP_DigestUpdate(in->digest, data, bytes);
    return kept ? bytes : 0;
}

/* A libcurl that was built for another system, as the tarball's is, looks for certificates where there are none. */
static void find_certificates(CURL *curl) {
#if LIBCURL_VERSION_NUM >= 0x074600
    const char *own = curl_version_info(CURLVERSION_NOW)->cainfo;
    if (!own || access(own, R_OK) == 0) return;
    const char *files[] = {getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt",
                           "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        if (!files[i] || access(files[i], R_OK) != 0) continue;
        curl_easy_setopt(curl, CURLOPT_CAINFO, files[i]);
        return;
    }
#else
    (void)curl;
#endif
}

static void fetch(dlr_context *ctx, CURL *curl, const char *url, transfer *in) {
    char cause[CURL_ERROR_SIZE] = "";
    curl_easy_setopt(curl, CURLOPT_URL, url);
#if LIBCURL_VERSION_NUM >= 0x075500
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
#else
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
    find_certificates(curl);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "dlrun");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, (long)STALL_BYTES_A_SECOND);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, cause);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, in);
    CURLcode code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    if (in->too_large) {
        dlr_fail(ctx, DLR_ERROR_FILE, "download: %s has more than the limit of %" PRIu64 " bytes", url, in->most_bytes);
    } else if (in->output.error) {
        dlr_fail_errno(ctx, "download", "write", in->output.path, in->output.error);
    } else if (code != CURLE_OK) {
        dlr_fail(ctx, DLR_ERROR_FILE, "download: cannot fetch %s (%s)", url, *cause ? cause : curl_easy_strerror(code));
    }
}

static void verify(dlr_context *ctx, const char *url, const transfer *in, const char *checksum) {
    unsigned char digest[EVP_MAX_MD_SIZE];
    char found[2 * EVP_MAX_MD_SIZE + 1] = "";
    unsigned length = 0;
    EVP_DigestFinal_ex(in->digest, digest, &length);
    for (unsigned i = 0; i < length; i++) snprintf(found + 2 * i, 3, "%02x", digest[i]);
    if (strcasecmp(found, checksum) == 0) return;
    dlr_fail(ctx, DLR_ERROR_FILE, "download: %s has the checksum %s, not %s, and was not kept", url, found, checksum);
}

/* libcurl would do this by itself, but before 7.84 not safely on several threads. */
static void start_curl(void) { curl_global_init(CURL_GLOBAL_DEFAULT); }

dlr_status dlr_download(dlr_context *ctx, const char *url, const char *path, const char *checksum, int64_t most_bytes) {
    size_t digits = strspn(checksum, "0123456789abcdefABCDEF");
    if (checksum[digits] || (digits != 32 && digits != 64)) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT,
                 "download: the checksum must be the 64 hexadecimal digits of SHA-256 or the 32 of MD5, got '%.80s'",
                 checksum);
    }
    transfer in = {.most_bytes = (uint64_t)most_bytes};
    if (dlr_output_open(ctx, &in.output, "download", path) != DLR_OK) return dlr_error_status(ctx);
    in.digest = dlr_allocated(ctx, "download", EVP_MD_CTX_new());
    if (in.digest && !EVP_DigestInit_ex(in.digest, digits == 32 ? EVP_md5() : EVP_sha256(), NULL)) {
        dlr_fail(ctx, DLR_ERROR_UNSUPPORTED, "download: this system's OpenSSL lacks %s",
                 digits == 32 ? "MD5" : "SHA-256");
    }
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_curl);
    CURL *curl = dlr_allocated(ctx, "download", curl_easy_init());
    if (!dlr_error(ctx)) fetch(ctx, curl, url, &in);
    if (!dlr_error(ctx)) verify(ctx, url, &in, checksum);
    curl_easy_cleanup(curl);
    EVP_MD_CTX_free(in.digest);
    return dlr_output_commit(ctx, &in.output);
}
