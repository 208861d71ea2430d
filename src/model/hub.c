/* The cache has huggingface_hub's layout and follows its environment, so the two share their files.
 */
#include "model/hub.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/system.h"
#include "model/checkpoint.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

enum {
	SHA256_DIGITS = 64,
	/* Leaves room in PATH_MAX for all that is added to it. */
	ROOT_MAX = 2048,
	NAME_LEN_MAX = 200,
};

struct repository {
	const char *name;
	download_progress *progress;
	char root[ROOT_MAX + 2 * NAME_LEN_MAX];
	char commit[64];
	char token[256];
};

static const char *variable(const char *name)
{
	const char *value = getenv(name);

	return value && value[0] ? value : NULL;
}

__attribute__((format(printf, 2, 3))) static char *path_of(char path[PATH_MAX], const char *format,
                                                           ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(path, PATH_MAX, format, args);
	va_end(args);
	return path;
}

static void find_home(char home[PATH_MAX])
{
	if (variable("HF_HOME"))
		path_of(home, "%s", variable("HF_HOME"));
	else if (variable("XDG_CACHE_HOME"))
		path_of(home, "%s/huggingface", variable("XDG_CACHE_HOME"));
	else
		path_of(home, "%s/.cache/huggingface", variable("HOME") ? variable("HOME") : ".");
}

static void read_word(const char *path, char *word, int size)
{
	FILE *file = fopen(path, "re");

	if (!file || !fgets(word, size, file))
		word[0] = '\0';
	word[strcspn(word, " \r\n/")] = '\0';
	if (file)
		fclose(file);
}

static bool is_offline(void)
{
	static const char *const yes[] = {"1", "on", "yes", "true"};

	for (size_t i = 0; i < ARRAY_LEN(yes) && variable("HF_HUB_OFFLINE"); i++)
		if (strcasecmp(variable("HF_HUB_OFFLINE"), yes[i]) == 0)
			return true;
	return false;
}

static int make_parents(char *path, struct error *error)
{
	for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		if (mkdir(path, 0777) && errno != EEXIST)
			return error_system(error, -errno, "create %s", path);
		*slash = '/';
	}
	return 0;
}

static int write_file(char *path, const char *text, struct error *error)
{
	int status = make_parents(path, error);
	FILE *file = status ? NULL : fopen(path, "we");

	if (status || (file && (fputs(text, file) < 0) + (fclose(file) != 0) == 0))
		return status;
	return error_system(error, -errno, "write %s", path);
}

/* All of a model's files come from one commit: the one that its first file did. */
static int take_commit(struct repository *repository, const struct download *download,
                       struct error *error)
{
	char path[PATH_MAX];

	if (repository->commit[0])
		return 0;
	if (!download->commit[0])
		return error_set(error, -EIO, "%s does not answer as the Hugging Face hub does",
		                 download->url);
	memcpy(repository->commit, download->commit, sizeof(repository->commit));
	return write_file(path_of(path, "%s/refs/main", repository->root), repository->commit,
	                  error);
}

static int keep(const struct repository *repository, const struct download *download,
                const char *partial, struct error *error)
{
	char path[PATH_MAX];
	const char *etag = download->linked_etag[0] ? download->linked_etag : download->etag;
	const char *blob = etag[0] ? etag : download->sha256;
	char target[PATH_MAX];
	int status;

	if (strlen(etag) == SHA256_DIGITS && strcmp(etag, download->sha256) != 0)
		return error_set(error, -EIO, "%s arrived damaged: its SHA-256 is not the hub's",
		                 download->url);
	if (rename(partial, path_of(path, "%s/blobs/%s", repository->root, blob)))
		return error_system(error, -errno, "create %s", path);
	if ((status = make_parents(path_of(path, "%s/snapshots/%s/%s", repository->root,
	                                   repository->commit, download->name),
	                           error)))
		return status;
	/* A link whose blob has gone may be there. */
	unlink(path);
	if (symlink(path_of(target, "../../blobs/%s", blob), path) && errno != EEXIST)
		return error_system(error, -errno, "create %s", path);
	return 0;
}

static int refusal(const struct repository *repository, const struct download *download,
                   struct error *error)
{
	char path[PATH_MAX];

	if (download->http_status == 404 && repository->commit[0])
		write_file(path_of(path, "%s/.no_exist/%s/%s", repository->root, repository->commit,
		                   download->name),
		           "", error);
	error_set(error, 0, "cannot download %s: the status is %ld", download->url,
	          download->http_status);
	if (download->http_status == 404)
		return error_remedy(error, -ENOENT, "Check the model's name");
	if (download->http_status == 401 || download->http_status == 403)
		return error_remedy(
			error, -EACCES,
			"Check the model's name, and for a private or gated one set HF_TOKEN");
	return -EIO;
}

static int request(const struct repository *repository, struct download *download,
                   struct error *error)
{
	int status = download_file(download, error);

	return status || download->http_status == 200 ? status
	                                              : refusal(repository, download, error);
}

static int save(const struct repository *repository, struct download *download, struct error *error)
{
	char partial[PATH_MAX];
	int status = make_parents(
		path_of(partial, "%s/blobs/%d.incomplete", repository->root, gettid()), error);

	if (status)
		return status;
	download->to = fopen(partial, "we");
	if (!download->to)
		return error_system(error, -errno, "create %s", partial);
	status = request(repository, download, error);
	if (fclose(download->to) && !status)
		status = error_system(error, -errno, "write %s", partial);
	if (!status)
		status = keep(repository, download, partial, error);
	unlink(partial);
	return status;
}

/* The headers are asked for first, since some mirrors give the commit and the hash only then. */
static int download_into_cache(struct repository *repository, const char *file, struct error *error)
{
	const char *endpoint =
		variable("HF_ENDPOINT") ? variable("HF_ENDPOINT") : "https://huggingface.co";
	int endpoint_len = (int)strlen(endpoint) - (endpoint[strlen(endpoint) - 1] == '/');
	char url[PATH_MAX];
	struct download download = {
		.url = path_of(url, "%.*s/%s/resolve/%s/%s", endpoint_len, endpoint,
	                       repository->name,
	                       repository->commit[0] ? repository->commit : "main", file),
		.token = repository->token[0] ? repository->token : NULL,
		.name = file,
		.progress = repository->progress,
	};
	int status = request(repository, &download, error);

	if (!status)
		status = take_commit(repository, &download, error);
	return status ? status : save(repository, &download, error);
}

/* Returns -ENOENT if the model has no such file, or may not be asked. */
static int fetch(struct repository *repository, const char *file, struct error *error)
{
	char path[PATH_MAX];

	if (repository->commit[0] &&
	    access(path_of(path, "%s/snapshots/%s/%s", repository->root, repository->commit, file),
	           F_OK) == 0)
		return 0;
	if (access(path_of(path, "%s/.no_exist/%s/%s", repository->root, repository->commit, file),
	           F_OK) == 0)
		return error_set(error, -ENOENT, "%s has no %s", repository->name, file);
	if (is_offline())
		return error_set(error, -ENOENT, "%s of %s is not in %s, and HF_HUB_OFFLINE is set",
		                 file, repository->name, repository->root);
	return download_into_cache(repository, file, error);
}

static int fetch_shards(struct repository *repository, const char *folder, struct error *error)
{
	json_t *index = model_json(folder, CHECKPOINT_INDEX, error);
	int status = index ? 0 : -EINVAL;
	const char *tensor;
	json_t *file;

	json_object_foreach(json_object_get(index, "weight_map"), tensor,
	                    file) if (!status && is_shard_name(json_string_value(file))) status =
		fetch(repository, json_string_value(file), error);
	json_decref(index);
	return status;
}

/* The configuration is judged before the weights are fetched, since those are large. */
static int fetch_all(struct repository *repository, char folder[PATH_MAX], struct error *error)
{
	static const char *const optional[] = {"generation_config.json", "tokenizer.json",
	                                       "tokenizer_config.json", "chat_template.jinja"};
	struct model_config config = {0};
	struct error first;
	int status = fetch(repository, "config.json", error);

	path_of(folder, "%s/snapshots/%s", repository->root, repository->commit);
	path_of(config.folder, "%s", folder);
	if (status || (status = model_config_read(&config, 0, error)))
		return status;
	/* Mirrors refuse in several ways. Whatever needs one of these names it if it is missing. */
	for (size_t i = 0; i < ARRAY_LEN(optional); i++)
		if ((status = fetch(repository, optional[i], error)) && status != -ENOENT &&
		    status != -EACCES)
			return status;
	status = fetch(repository, CHECKPOINT_FILE, error);
	if (status != -ENOENT && status != -EACCES)
		return status;
	first = *error;
	if (fetch(repository, CHECKPOINT_INDEX, error) == 0)
		return fetch_shards(repository, folder, error);
	*error = first;
	return status;
}

static bool is_hub_name(const char *name)
{
	size_t first = strspn(name, NAME_CHARACTERS);
	const char *second = name + first + (name[first] == '/');

	return first > 0 && name[0] != '.' && strlen(name) <= NAME_LEN_MAX && !strstr(name, "..") &&
	       second[strspn(second, NAME_CHARACTERS)] == '\0' && name[strlen(name) - 1] != '/';
}

int hub_find(const char *name, download_progress *progress, char folder[PATH_MAX],
             struct error *error)
{
	const char *cache = variable("HF_HUB_CACHE") ? variable("HF_HUB_CACHE")
	                                             : variable("HUGGINGFACE_HUB_CACHE");
	struct repository repository = {.name = name, .progress = progress};
	const char *slash = strchr(name, '/');
	char home[PATH_MAX];
	char path[PATH_MAX];
	struct stat file;

	if (stat(name, &file) == 0 && S_ISDIR(file.st_mode)) {
		path_of(folder, "%s", name);
		return 0;
	}
	if (!is_hub_name(name) || stat(name, &file) == 0)
		return error_set(error, -ENOENT,
		                 "--model takes a folder or a name on the hub, and '%s' is neither",
		                 name);
	find_home(home);
	snprintf(repository.root, sizeof(repository.root), "%.*s%s/models--%.*s%s%.*s",
	         ROOT_MAX - 32, cache ? cache : home, cache ? "" : "/hub",
	         slash ? (int)(slash - name) : 0, name, slash ? "--" : "", NAME_LEN_MAX,
	         slash ? slash + 1 : name);
	read_word(path_of(path, "%s/refs/main", repository.root), repository.commit,
	          sizeof(repository.commit));
	if (variable("HF_TOKEN"))
		snprintf(repository.token, sizeof(repository.token), "%s", variable("HF_TOKEN"));
	else
		read_word(variable("HF_TOKEN_PATH") ? variable("HF_TOKEN_PATH")
		                                    : path_of(path, "%s/token", home),
		          repository.token, sizeof(repository.token));
	return fetch_all(&repository, folder, error);
}
