// The card that all processes share: a table of who holds how much memory, kept in a file.
//
// A process owns a slot of the table by locking the byte of the file with that number. The system
// drops the lock when the process dies. Process ids could not tell that: a zombie still has one,
// and confined processes have the same ones.
#include "mock.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <unistd.h>

#define DEFAULT_NAME "NVIDIA H100 80GB HBM3"
#define DEFAULT_MIB "81079"
#define CONTEXT_BYTES (600 * MIB)

typedef struct {
    uint64_t peak_bytes;  // First, since card.py reads it.
    Process slots[MAX_PROCESSES];  // A free slot holds 0 bytes.
} Table;

// The context of this process. Once it exists, the process stays with its card.
static struct {
    char *path;
    int file;
    int slot;
} context;

static const char *variable(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

const char *card_name(void) {
    return variable("CUDA_MOCK_NAME", DEFAULT_NAME);
}

size_t card_total_bytes(void) {
    return strtoul(variable("CUDA_MOCK_MIB", DEFAULT_MIB), NULL, 10) * MIB;
}

bool card_has_context(void) {
    return context.path != NULL;
}

unsigned card_setting(const char *name, unsigned fallback) {
    const char *value = variable(name, NULL);
    return value ? strtoul(value, NULL, 10) : fallback;
}

bool card_is_exclusive(void) {
    return card_setting("CUDA_MOCK_EXCLUSIVE", false);
}

bool card_is_taken(void) {
    return card_is_exclusive() && !card_has_context() && card_used_bytes();
}

static const char *card_path(void) {
    return card_has_context() ? context.path : variable("CUDA_MOCK_CARD", "");
}

static int open_card(void) {
    int file = open(card_path(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0)
        err(EXIT_FAILURE, "CUDA_MOCK_CARD must name a writable file: \"%s\"", card_path());
    return file;
}

static struct flock slot_lock(int slot) {
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
}

static bool is_owned(int file, int slot) {
    struct flock lock = slot_lock(slot);
    if (fcntl(file, F_OFD_GETLK, &lock))
        err(EXIT_FAILURE, "cannot read the locks of %s", card_path());
    return lock.l_type != F_UNLCK;
}

// Reads the table, less the dead, and keeps everyone else out until close_table(). The file is
// opened anew each time, since threads or forks that shared a descriptor would share its lock.
static int open_table(Table *table) {
    int file = open_card();
    *table = (Table){0};
    if (TEMP_FAILURE_RETRY(flock(file, LOCK_EX)) || pread(file, table, sizeof *table, 0) < 0)
        err(EXIT_FAILURE, "cannot read %s", card_path());
    for (int slot = 0; slot < MAX_PROCESSES; slot++)
        if (table->slots[slot].bytes && !is_owned(file, slot))
            table->slots[slot] = (Process){0};
    return file;
}

static void close_table(int file, const Table *table) {
    if (pwrite(file, table, sizeof *table, 0) != sizeof *table)
        err(EXIT_FAILURE, "cannot write %s", card_path());
    // Closing alone would leave the lock to a child that another thread has forked meanwhile.
    flock(file, LOCK_UN);
    close(file);
}

static size_t used_bytes(const Table *table) {
    size_t bytes = 0;
    for (int slot = 0; slot < MAX_PROCESSES; slot++)
        bytes += table->slots[slot].bytes;
    return bytes;
}

static bool has_room(const Table *table, size_t bytes) {
    return bytes <= card_total_bytes() && used_bytes(table) <= card_total_bytes() - bytes;
}

static void add_bytes(Table *table, size_t bytes) {
    table->slots[context.slot].bytes += bytes;
    if (used_bytes(table) > table->peak_bytes)
        table->peak_bytes = used_bytes(table);
}

// A forked child must not keep its parent's memory in use after the parent has died.
static void forget_context(void) {
    if (card_has_context())
        close(context.file);
    context.path = NULL;
}

static void claim_slot(Table *table) {
    context.file = open_card();
    for (context.slot = 0; context.slot < MAX_PROCESSES; context.slot++) {
        struct flock lock = slot_lock(context.slot);
        if (fcntl(context.file, F_OFD_SETLK, &lock) == 0)
            break;
    }
    if (context.slot == MAX_PROCESSES)
        errx(EXIT_FAILURE, "the mock card serves at most %d processes", MAX_PROCESSES);
    table->slots[context.slot] = (Process){.pid = getpid()};
    context.path = strdup(card_path());
    pthread_atfork(NULL, NULL, forget_context);
}

bool card_create_context(void) {
    if (card_has_context())
        return true;
    Table table;
    int file = open_table(&table);
    // Another thread may have been quicker.
    if (!card_has_context() && has_room(&table, CONTEXT_BYTES)) {
        trace("context");
        claim_slot(&table);
        add_bytes(&table, CONTEXT_BYTES);
    }
    close_table(file, &table);
    return card_has_context();
}

bool card_reserve(size_t bytes) {
    if (!card_create_context())
        return false;
    Table table;
    int file = open_table(&table);
    bool fits = has_room(&table, bytes);
    if (fits)
        add_bytes(&table, bytes);
    close_table(file, &table);
    return fits;
}

void card_release(size_t bytes) {
    // A forked child has its parent's blocks, but never held their memory.
    if (!card_has_context())
        return;
    Table table;
    int file = open_table(&table);
    table.slots[context.slot].bytes -= bytes;
    close_table(file, &table);
}

size_t card_used_bytes(void) {
    Table table;
    close_table(open_table(&table), &table);
    return used_bytes(&table);
}

int card_list_processes(Process processes[MAX_PROCESSES]) {
    Table table;
    close_table(open_table(&table), &table);
    int count = 0;
    for (int slot = 0; slot < MAX_PROCESSES; slot++)
        if (table.slots[slot].bytes)
            processes[count++] = table.slots[slot];
    return count;
}
