/* A stand-in for libedgetpu, for devices that umockdev makes up. Like the real one, it
 *   - lists cards, then cold USB Corals, then warm ones, and opens one by its number in that list,
 *   - gives a USB Coral its warm id when it opens it,
 *   - claims edgetpu-custom-op, and aborts if its device goes.
 * Its answers come from the CPU twin (twin.py). With STAND_IN_MISMATCH set it crashes where a library that
 * was built for another runtime does. STAND_IN_SLOW makes opening take as long as on USB, and a file
 * $UMOCKDEV_DIR/hang makes one inference hang. It writes what it is asked to do to $UMOCKDEV_DIR/libedgetpu.log.
 */
#include <glob.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* From the Python process that loads us. */
int PyGILState_Ensure(void);
void PyGILState_Release(int);
int PyRun_SimpleString(const char *);

/* As much of TFLite's C interface as is used here. */
typedef struct { int size; int data[]; } IntArray;
typedef struct { IntArray *inputs, *outputs; } Node;
typedef struct { int type; void *data; char rest[96]; } Tensor;
typedef struct Context Context;
typedef struct Delegate {
    void *data; int (*prepare)(Context *, struct Delegate *); void *buffers[3]; int64_t flags; void *builder;
} Delegate;
typedef struct {
    void *before[3]; int (*invoke)(Context *, Node *); void *profiling; int32_t builtin_code;
    const char *custom_name; int version; void *rest[3];
} Kernel;
struct Context {
    size_t tensor_count; int (*get_plan)(Context *, IntArray **); Tensor *tensors; void *unused[4];
    int (*get_node)(Context *, int, Node **, Kernel **);
    int (*replace_nodes)(Context *, Kernel, const IntArray *, Delegate *);
};

enum { ALLOW_DYNAMIC_TENSORS = 1 };
enum { PCI, USB, MAX_DEVICES = 16, LONGEST = 1024 };
typedef struct { int bus; char *path; } Device;

static Device opened;

static const char *port(Device device) { return strrchr(device.path, '/') + 1; }

static FILE *open_in_testbed(const char *folder, const char *name, const char *mode) {
    char path[LONGEST];
    snprintf(path, sizeof path, "%s%s/%s", getenv("UMOCKDEV_DIR"), folder, name);
    return fopen(path, mode);
}

static void write_line(const char *folder, const char *name, const char *mode, const char *line) {
    FILE *file = open_in_testbed(folder, name, mode);
    fprintf(file, "%s\n", line);
    fclose(file);
}

static void note(const char *action, const char *detail) {
    char line[LONGEST];
    snprintf(line, sizeof line, "%s %s %s", action, port(opened), detail);
    write_line("", "libedgetpu.log", "a", line);
}

static int has_vendor(const char *device, const char *vendor) {
    char id[5] = "";
    FILE *file = open_in_testbed(device, "idVendor", "r");
    if (!file) return 0;
    int matches = fgets(id, sizeof id, file) && !strcmp(id, vendor);
    fclose(file);
    return matches;
}

static void add_devices(Device *devices, size_t *count, int bus, const char *pattern, const char *vendor) {
    char rooted[LONGEST];
    size_t root = strlen(getenv("UMOCKDEV_DIR"));
    snprintf(rooted, sizeof rooted, "%s%s", getenv("UMOCKDEV_DIR"), pattern);
    glob_t found;
    if (glob(rooted, 0, NULL, &found)) return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char *path = found.gl_pathv[i] + root;
        if (!vendor || has_vendor(path, vendor)) devices[(*count)++] = (Device){bus, strdup(path)};
    }
    globfree(&found);
}

Device *edgetpu_list_devices(size_t *count) {
    Device *devices = calloc(MAX_DEVICES, sizeof *devices);
    *count = 0;
    add_devices(devices, count, PCI, "/dev/apex_*", NULL);
    add_devices(devices, count, USB, "/sys/bus/usb/devices/*", "1a6e");
    add_devices(devices, count, USB, "/sys/bus/usb/devices/*", "18d1");
    return devices;
}

void edgetpu_free_devices(Device *devices) { free(devices); }

static int invoke(Context *context, Node *node) {
    if (opened.bus == USB && !has_vendor(opened.path, "18d1")) {
        fputs("transfer on tag 1 failed. Abort.\n", stderr);
        abort();
    }
    note("invoke", "");
    char hang[LONGEST];
    snprintf(hang, sizeof hang, "%s/hang", getenv("UMOCKDEV_DIR"));
    if (!unlink(hang)) pause();
    char code[LONGEST];
    snprintf(code, sizeof code, "import twin; twin.answer(%p, %p)", context->tensors[node->inputs->data[0]].data,
             context->tensors[node->outputs->data[0]].data);
    int state = PyGILState_Ensure(), failed = PyRun_SimpleString(code);
    PyGILState_Release(state);
    return failed != 0;
}

static int claim_compiled_op(Context *context, Delegate *delegate) {
    if (getenv("STAND_IN_MISMATCH")) raise(SIGSEGV);
    IntArray *plan;
    context->get_plan(context, &plan);
    for (int i = 0; i < plan->size; i++) {
        Node *node; Kernel *kernel;
        context->get_node(context, plan->data[i], &node, &kernel);
        if (!kernel->custom_name || strcmp(kernel->custom_name, "edgetpu-custom-op")) continue;
        int nodes[] = {1, plan->data[i]};
        Kernel ours = {.invoke = invoke, .custom_name = "EdgeTpuDelegateForCustomOp", .version = 1};
        return context->replace_nodes(context, ours, (IntArray *)nodes, delegate);
    }
    return 0;
}

static int choose(const char *name) {
    size_t count;
    Device *devices = edgetpu_list_devices(&count);
    int bus = strncmp(name, "usb:", 4) ? PCI : USB, number = atoi(name + 4);
    for (size_t i = 0; i < count; i++)
        if (devices[i].bus == bus && number-- == 0) opened = devices[i];
    edgetpu_free_devices(devices);
    return opened.path != NULL;
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void *report) {
    const char *device = "usb:0", *performance = "";
    for (size_t i = 0; i < count; i++) {
        if (!strcmp(keys[i], "device")) device = values[i];
        if (!strcmp(keys[i], "Performance")) performance = values[i];
    }
    if (!choose(device)) return NULL;
    note("open", performance);
    if (getenv("STAND_IN_SLOW")) sleep(3);
    if (opened.bus == USB && has_vendor(opened.path, "1a6e")) {
        write_line(opened.path, "idVendor", "r+", "18d1");
        write_line(opened.path, "idProduct", "r+", "9302");
    }
    Delegate *delegate = calloc(1, sizeof *delegate);
    delegate->prepare = claim_compiled_op;
    delegate->flags = ALLOW_DYNAMIC_TENSORS; /* or the runtime stops at the unknown op before it asks us */
    return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) { free(delegate); }
