/* Counts compiles without asking warmstart. The library is preloaded into ptxas and nvcc too, and
 * there adds the command to the file that NULL_GPU_LOG names, as one line.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

__attribute__((constructor)) static void note_compiler(int count, char **words) {
    const char *name = program_invocation_short_name, *path = getenv("NULL_GPU_LOG");
    FILE *log = path && !(strncmp(name, "ptxas", 5) && strcmp(name, "nvcc")) ? fopen(path, "a") : NULL;
    if (!log) return;
    static char line[1 << 16]; /* so that it is one write */
    setvbuf(log, line, _IOFBF, sizeof line);
    for (int each = 0; each < count; each++) fprintf(log, "%s%c", words[each], each + 1 < count ? ' ' : '\n');
    fclose(log);
}
