#include "model/download.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <dlfcn.h>
#include <errno.h>
#include <sodium/crypto_hash_sha256.h>
#include <sodium/utils.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

#undef curl_easy_setopt
#undef curl_easy_getinfo

#define FOR_EACH_CALL(X) X(init) X(setopt) X(perform) X(getinfo) X(cleanup) X(strerror)

enum {
	STALL_LIMIT_S = 30,
	HTTP_OK = 200,
};

struct transfer {
	struct download *download;
	CURL *handle;
	crypto_hash_sha256_state hash;
	uint64_t written;
	int write_error;
#define DECLARE_CALL(name) typeof(curl_easy_##name) *easy_##name;
	FOR_EACH_CALL(DECLARE_CALL)
};

/* The first value counts, since a redirect's target knows nothing of the hub. */
static void take_field(const char *line, size_t len, const char *name, char *to, size_t size)
{
	size_t used = 0;

	if (to[0] || len <= strlen(name) || strncasecmp(line, name, strlen(name)) != 0)
		return;
	/* It will name a file, so only hexadecimal digits are kept. */
	for (size_t i = strlen(name); i < len && used + 1 < size; i++)
		if (line[i] && strchr("0123456789abcdef", line[i]))
			to[used++] = line[i];
	to[used] = '\0';
}

static size_t take_header(char *line, size_t size, size_t len, void *context)
{
	struct download *download = context;

	take_field(line, len, "x-repo-commit:", download->commit, sizeof(download->commit));
	take_field(line, len, "x-linked-etag:", download->linked_etag,
	           sizeof(download->linked_etag));
	take_field(line, len, "etag:", download->etag, sizeof(download->etag));
	return size * len;
}

static size_t take_body(char *bytes, size_t size, size_t len, void *context)
{
	struct transfer *transfer = context;
	struct download *download = transfer->download;
	curl_off_t total = 0;

	transfer->easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, &download->http_status);
	if (download->http_status != HTTP_OK)
		return len;
	if (fwrite(bytes, size, len, download->to) != len) {
		transfer->write_error = errno;
		return 0;
	}
	crypto_hash_sha256_update(&transfer->hash, (const unsigned char *)bytes, len);
	transfer->written += len;
	transfer->easy_getinfo(transfer->handle, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &total);
	if (download->progress && transfer->written != (uint64_t)total)
		download->progress(download->name, transfer->written, total > 0 ? total : 0);
	return len;
}

static long stall_limit_s(void)
{
	const char *text = getenv("HF_HUB_DOWNLOAD_TIMEOUT");
	long seconds = text ? strtol(text, NULL, 10) : 0;

	return seconds > 0 ? seconds : STALL_LIMIT_S;
}

static CURLcode perform(struct transfer *transfer, char *cause)
{
	static const char *const bundles[] = {"SSL_CERT_FILE", "CURL_CA_BUNDLE",
	                                      "REQUESTS_CA_BUNDLE"};
	struct download *download = transfer->download;
	CURL *handle = transfer->handle;

	transfer->easy_setopt(handle, CURLOPT_URL, download->url);
	transfer->easy_setopt(handle, CURLOPT_NOBODY, (long)!download->to);
	transfer->easy_setopt(handle, CURLOPT_USERAGENT, "onramp");
	transfer->easy_setopt(handle, CURLOPT_FOLLOWLOCATION, 1L);
	transfer->easy_setopt(handle, CURLOPT_MAXREDIRS, 10L);
	transfer->easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
	transfer->easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, (long)STALL_LIMIT_S);
	transfer->easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
	transfer->easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, stall_limit_s());
	transfer->easy_setopt(handle, CURLOPT_ERRORBUFFER, cause);
	transfer->easy_setopt(handle, CURLOPT_HEADERFUNCTION, take_header);
	transfer->easy_setopt(handle, CURLOPT_HEADERDATA, download);
	transfer->easy_setopt(handle, CURLOPT_WRITEFUNCTION, take_body);
	transfer->easy_setopt(handle, CURLOPT_WRITEDATA, transfer);
	for (size_t i = 0; i < ARRAY_LEN(bundles); i++)
		if (getenv(bundles[i]))
			transfer->easy_setopt(handle, CURLOPT_CAINFO, getenv(bundles[i]));
	if (download->token) {
		transfer->easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
		transfer->easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, download->token);
	}
	return transfer->easy_perform(handle);
}

static bool load_curl(struct transfer *transfer)
{
	/* It stays loaded: its TLS library leaves handlers behind. */
	void *library = dlopen("libcurl.so.4", RTLD_NOW);
	bool is_whole = library;

#define LOAD_CALL(name)                                                                            \
	is_whole = is_whole && (transfer->easy_##name = dlsym(library, "curl_easy_" #name));
	FOR_EACH_CALL(LOAD_CALL)
	return is_whole && (transfer->handle = transfer->easy_init());
}

int download_file(struct download *download, struct error *error)
{
	struct transfer transfer = {.download = download};
	unsigned char digest[crypto_hash_sha256_BYTES];
	char cause[CURL_ERROR_SIZE] = "";
	CURLcode code;

	if (!load_curl(&transfer))
		return error_set(
			error, -ENOSYS,
			"downloading %s needs libcurl.so.4. Install it, or give --model a folder",
			download->name);
	crypto_hash_sha256_init(&transfer.hash);
	code = perform(&transfer, cause);
	transfer.easy_getinfo(transfer.handle, CURLINFO_RESPONSE_CODE, &download->http_status);
	transfer.easy_cleanup(transfer.handle);
	if (download->progress && transfer.written)
		download->progress(download->name, transfer.written, transfer.written);
	if (transfer.write_error)
		return error_system(error, -transfer.write_error, "save %s", download->name);
	if (code)
		return error_set(error, -EIO, "cannot download %s: %s", download->url,
		                 cause[0] ? cause : transfer.easy_strerror(code));
	crypto_hash_sha256_final(&transfer.hash, digest);
	sodium_bin2hex(download->sha256, sizeof(download->sha256), digest, sizeof(digest));
	return 0;
}
