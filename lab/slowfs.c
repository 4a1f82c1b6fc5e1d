// slowfs DIRECTORY
// Covers a directory with a read-only view of itself, as it would be on shared storage: each
// operation takes 2 ms, and all reads share 100 MB/s. A new mount has nothing in the page cache.
// As with NFS, the kernel keeps names and attributes for a minute, and every open is a round trip.
#define FUSE_USE_VERSION 312
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

static const long long LATENCY = 2000000, PER_BYTE = 10, SECOND = 1000000000;  // nanoseconds
static int below;

// The link carries one reply at a time.
static void travel(size_t bytes) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static long long free_at;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long long done = now.tv_sec * SECOND + now.tv_nsec + LATENCY;
    pthread_mutex_lock(&lock);
    done = free_at = (free_at > done ? free_at : done) + bytes * PER_BYTE;
    pthread_mutex_unlock(&lock);
    struct timespec until = {done / SECOND, done % SECOND};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

static const char *relative(const char *path) { return path[1] ? path + 1 : "."; }

static void *start(struct fuse_conn_info *connection, struct fuse_config *config) {
    config->entry_timeout = config->attr_timeout = config->negative_timeout = 60;
    config->kernel_cache = config->use_ino = 1;
    connection->max_background = 64;
    connection->want &= ~FUSE_CAP_READDIRPLUS;  // libfuse would look up each name in turn
    return NULL;
}

static int get_attributes(const char *path, struct stat *status, struct fuse_file_info *file) {
    travel(0);
    return fstatat(below, relative(path), status, AT_SYMLINK_NOFOLLOW) ? -errno : 0;
}

static int read_link(const char *path, char *target, size_t size) {
    travel(0);
    ssize_t length = readlinkat(below, relative(path), target, size - 1);
    if (length < 0) return -errno;
    target[length] = 0;
    return 0;
}

static int open_file(const char *path, struct fuse_file_info *file) {
    travel(0);
    int descriptor = openat(below, relative(path), O_RDONLY);
    file->fh = descriptor;
    file->cache_readdir = file->keep_cache = 1;
    return descriptor < 0 ? -errno : 0;
}

static int read_file(const char *path, char *data, size_t size, off_t at, struct fuse_file_info *file) {
    ssize_t count = pread(file->fh, data, size, at);
    if (count < 0) return -errno;
    travel(count);
    return count;
}

static int read_directory(const char *path, void *names, fuse_fill_dir_t add, off_t at,
                          struct fuse_file_info *file, enum fuse_readdir_flags flags) {
    travel(0);
    DIR *directory = fdopendir(openat(file->fh, ".", O_RDONLY));
    if (!directory) return -errno;
    for (struct dirent *each; (each = readdir(directory));) {
        struct stat status = {.st_ino = each->d_ino, .st_mode = DTTOIF(each->d_type)};
        add(names, each->d_name, &status, 0, 0);
    }
    return closedir(directory);
}

static int release(const char *path, struct fuse_file_info *file) { return close(file->fh); }

int main(int count, char **words) {
    static const struct fuse_operations operations = {
        .init = start, .getattr = get_attributes, .readlink = read_link,
        .open = open_file, .read = read_file, .release = release,
        .opendir = open_file, .readdir = read_directory, .releasedir = release,
    };
    if (count != 2 || (below = open(words[1], O_RDONLY | O_DIRECTORY)) < 0) return 2;
    char *options[] = {words[0], words[1], "-o", "ro,max_threads=64"};
    return fuse_main(4, options, &operations, NULL);
}
