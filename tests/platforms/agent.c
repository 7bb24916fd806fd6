/* Stands in for an agent on Windows. It does what its arguments say, in order:
 *
 *   print FILE   copies FILE to stdout
 *   child FILE   starts a process with no console, which keeps adding to FILE, and waits for it to begin
 *   deaf         ignores Ctrl-C from now on
 *   sleep        waits a minute
 *   exit CODE    ends
 */

#include <fcntl.h>
#include <io.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

static void print(const char *path) {
    FILE *file = fopen(path, "rb");
    _setmode(_fileno(stdout), _O_BINARY);
    for (int byte; (byte = getc(file)) != EOF;) putchar(byte);
    fflush(stdout);
}

static void beat(const char *path) {
    for (int count = 0; count < 1200; count++) {
        FILE *file = fopen(path, "ab");
        putc('.', file);
        fclose(file);
        Sleep(50);
    }
}

static void child(const char *path) {
    char program[MAX_PATH], line[3 * MAX_PATH];
    STARTUPINFOA startup = {.cb = sizeof startup};
    PROCESS_INFORMATION process;
    GetModuleFileNameA(NULL, program, sizeof program);
    snprintf(line, sizeof line, "agent beat \"%s\"", path);
    DWORD flags = DETACHED_PROCESS | CREATE_NEW_PROCESS_GROUP;
    if (!CreateProcessA(program, line, NULL, NULL, FALSE, flags, NULL, NULL, &startup, &process)) exit(99);
    while (_access(path, 0) != 0) Sleep(10);
}

int main(int count, char **words) {
    for (int at = 1; at < count; at++) {
        const char *word = words[at];
        if (!strcmp(word, "print")) print(words[++at]);
        else if (!strcmp(word, "beat")) beat(words[++at]);
        else if (!strcmp(word, "child")) child(words[++at]);
        else if (!strcmp(word, "deaf")) SetConsoleCtrlHandler(NULL, TRUE);
        else if (!strcmp(word, "sleep")) Sleep(60000);
        else if (!strcmp(word, "exit")) return atoi(words[++at]);
        else return 98;
    }
    return 0;
}
