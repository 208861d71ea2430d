#include "model/checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/system.h"

/* The format's own limit. */
#define HEADER_MAX 100000000

bool is_shard_name(const char *name)
{
	return name && name[0] && name[0] != '.' && !strchr(name, '/');
}

int checkpoint_open(struct checkpoint *checkpoint, const char *folder, struct error *error)
{
	char path[PATH_MAX];

	*checkpoint = (struct checkpoint){.folder = folder, .fd = -1};
	if (model_file(folder, CHECKPOINT_FILE, path))
		return 0;
	if (!model_file(folder, CHECKPOINT_INDEX, path))
		return error_set(error, -ENOENT,
		                 "%s has neither " CHECKPOINT_FILE " nor " CHECKPOINT_INDEX
		                 ". Other formats of weights are not supported",
		                 folder);
	checkpoint->index = model_json(folder, CHECKPOINT_INDEX, error);
	return checkpoint->index ? 0 : -EINVAL;
}

static void close_file(struct checkpoint *checkpoint)
{
	close_fd(&checkpoint->fd);
	json_decref(checkpoint->header);
	checkpoint->header = NULL;
}

void checkpoint_close(struct checkpoint *checkpoint)
{
	close_file(checkpoint);
	json_decref(checkpoint->index);
}

static int truncated(const struct checkpoint *checkpoint, struct error *error)
{
	return error_set(error, -EINVAL, "%s is cut short, or is not a safetensors file",
	                 checkpoint->path);
}

static int read_at(const struct checkpoint *checkpoint, uint64_t offset, void *to, size_t len,
                   struct error *error)
{
	for (size_t done = 0; done < len;) {
		ssize_t got = pread(checkpoint->fd, (char *)to + done, len - done,
		                    (off_t)(offset + done));

		if (got <= 0)
			return got ? error_system(error, -errno, "read %s", checkpoint->path)
			           : truncated(checkpoint, error);
		done += got;
	}
	return 0;
}

static int open_file(struct checkpoint *checkpoint, struct error *error)
{
	struct stat file;
	uint64_t len = 0;
	char *text;
	int status;

	checkpoint->fd = open(checkpoint->path, O_RDONLY | O_CLOEXEC);
	if (checkpoint->fd < 0 || fstat(checkpoint->fd, &file))
		return error_system(error, -errno, "read %s", checkpoint->path);
	status = read_at(checkpoint, 0, &len, sizeof(len), error);
	if (status || len == 0 || len > HEADER_MAX || len > file.st_size - sizeof(len))
		return status ? status : truncated(checkpoint, error);
	checkpoint->data_start = sizeof(len) + len;
	checkpoint->data_len = file.st_size - checkpoint->data_start;
	text = malloc(len);
	status = text ? read_at(checkpoint, sizeof(len), text, len, error)
	              : error_system(error, -ENOMEM, "read %s", checkpoint->path);
	checkpoint->header = status ? NULL : json_loadb(text, len, 0, NULL);
	if (!status && !json_is_object(checkpoint->header))
		status = truncated(checkpoint, error);
	free(text);
	return status;
}

static int open_file_of(struct checkpoint *checkpoint, const char *name, struct error *error)
{
	const json_t *map = json_object_get(checkpoint->index, "weight_map");
	const char *file =
		checkpoint->index ? json_string_value(json_object_get(map, name)) : CHECKPOINT_FILE;
	char path[PATH_MAX];

	if (!is_shard_name(file))
		return error_set(error, -EINVAL,
		                 "%s/" CHECKPOINT_INDEX " names no file of its folder for %s",
		                 checkpoint->folder, name);
	model_file(checkpoint->folder, file, path);
	if (checkpoint->header && strcmp(path, checkpoint->path) == 0)
		return 0;
	close_file(checkpoint);
	memcpy(checkpoint->path, path, sizeof(path));
	return open_file(checkpoint, error);
}

static json_int_t item(const json_t *entry, const char *key, size_t index)
{
	return json_integer_value(json_array_get(json_object_get(entry, key), index));
}

static bool has_shape(const json_t *entry, uint32_t rows, uint32_t columns)
{
	size_t rank = rows ? 2 : 1;

	return json_array_size(json_object_get(entry, "shape")) == rank &&
	       item(entry, "shape", rank - 1) == columns &&
	       (!rows || item(entry, "shape", 0) == rows);
}

int checkpoint_find(struct checkpoint *checkpoint, const char *name, uint32_t rows,
                    uint32_t columns, struct tensor *tensor, struct error *error)
{
	static const char *const types[] = {
		[TYPE_BF16] = "BF16", [TYPE_F16] = "F16", [TYPE_F32] = "F32"};
	int status = open_file_of(checkpoint, name, error);
	const json_t *entry = json_object_get(checkpoint->header, name);
	const char *type = json_string_value(json_object_get(entry, "dtype"));
	uint64_t start = item(entry, "data_offsets", 0);
	uint64_t end = item(entry, "data_offsets", 1);
	size_t kind = 0;

	if (status)
		return status;
	if (!type)
		return error_set(error, -EINVAL, "%s has no tensor named %s", checkpoint->path,
		                 name);
	while (kind < ARRAY_LEN(types) && strcmp(type, types[kind]) != 0)
		kind++;
	if (kind == ARRAY_LEN(types))
		return error_set(error, -EINVAL,
		                 "%s: %s is %.16s, and only BF16, F16 and F32 are supported",
		                 checkpoint->path, name, type);
	if (!has_shape(entry, rows, columns) ||
	    end - start != (uint64_t)(rows ? rows : 1) * columns * type_size(kind))
		return error_set(error, -EINVAL, "%s: %s is not %u by %u, as config.json implies",
		                 checkpoint->path, name, rows ? rows : 1, columns);
	if (start > end || end > checkpoint->data_len)
		return truncated(checkpoint, error);
	*tensor = (struct tensor){kind, columns, checkpoint->data_start + start};
	return 0;
}

int checkpoint_read(const struct checkpoint *checkpoint, const struct tensor *tensor, uint32_t row,
                    uint32_t rows, void *to, struct error *error)
{
	size_t row_len = (size_t)tensor->columns * type_size(tensor->type);

	return read_at(checkpoint, tensor->offset + row * row_len, to, rows * row_len, error);
}
