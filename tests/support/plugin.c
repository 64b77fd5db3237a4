/* A delegate plugin that misbehaves to order. It claims one cheap op and runs the runtime's own kernel for it.
 *
 *   mode      right (the default), wrong, nothing, null, segfault, illegal, stall (all at load), abort, hang,
 *             or greedy, which claims every op and answers at once with rubbish
 *   on_call   the first call, counted from 1 in each process, on which wrong, abort or hang sets in
 *   when      a file: behave well unless it exists
 *   record    a file that gets a line with the options at each load
 *
 * The structures are the leading fields of those in TFLite's C interface, which is stable.
 */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct { int size; int data[]; } IntArray;
typedef struct { IntArray *inputs, *outputs; void *later_fields[8]; } Node;
typedef struct {
    int type; uint8_t *data; IntArray *dims; float scale; int zero_point; int allocation_type; size_t bytes;
    void *allocation; const char *name; void *delegate; int buffer_handle; char is_stale, is_variable;
    struct { int type; void *parameters; } quantisation; void *sparsity, *dims_signature;
} Tensor;
typedef struct Context Context;
typedef struct Delegate {
    void *data; int (*prepare)(Context *, struct Delegate *); void *buffer_functions[3]; int64_t flags;
    void *builder;
} Delegate;
typedef struct {
    void *init, *free; int (*prepare)(Context *, Node *); int (*invoke)(Context *, Node *);
    void *profiling_string; int32_t builtin_code; const char *custom_name; int version; void *later_fields[3];
} Registration;
struct Context {
    size_t tensor_count; int (*get_plan)(Context *, IntArray **); Tensor *tensors; void *unused[4];
    int (*get_node)(Context *, int, Node **, Registration **);
    int (*replace_nodes)(Context *, Registration, const IntArray *, Delegate *);
};

enum { LOGISTIC = 14, RESHAPE = 22, SOFTMAX = 25, DELEGATE = 51 };

static char mode[32], when[4096];
static int on_call = 1, calls;
static Node claimed;
static Registration original;

static int told_to(const char *what) { return !strcmp(mode, what) && (!*when || !access(when, F_OK)); }

static int prepare_kernel(Context *context, Node *unused) { return original.prepare(context, &claimed); }

static int invoke_kernel(Context *context, Node *unused) {
    int due = ++calls >= on_call;
    if (due && told_to("abort")) { fputs("transfer failed\n", stderr); abort(); }
    while (due && told_to("hang")) pause();
    int status = original.invoke(context, &claimed);
    Tensor *output = &context->tensors[claimed.outputs->data[0]];
    if (due && told_to("wrong")) memset(output->data, 0, output->bytes);
    return status;
}

static int write_rubbish(Context *context, Node *node) {
    for (int i = 0; i < node->outputs->size; i++) {
        Tensor *output = &context->tensors[node->outputs->data[i]];
        memset(output->data, 0xff, output->bytes);
    }
    return 0;
}

static int claim_ops(Context *context, Delegate *delegate) {
    IntArray *plan;
    if (told_to("nothing") || context->get_plan(context, &plan)) return 0;
    if (told_to("greedy")) {
        Registration ours = {.invoke = write_rubbish, .builtin_code = DELEGATE, .custom_name = "Greedy", .version = 1};
        return context->replace_nodes(context, ours, plan, delegate);
    }
    for (int i = plan->size - 1; i >= 0; i--) {
        Node *node; Registration *kernel;
        context->get_node(context, plan->data[i], &node, &kernel);
        int op = kernel->builtin_code;
        if (op != LOGISTIC && op != RESHAPE && op != SOFTMAX) continue;
        claimed = *node;
        original = *kernel;
        int nodes[] = {1, plan->data[i]};
        Registration ours = {.prepare = prepare_kernel, .invoke = invoke_kernel, .builtin_code = DELEGATE,
                             .custom_name = "TestPlugin", .version = 1};
        return context->replace_nodes(context, ours, (IntArray *)nodes, delegate);
    }
    return 0;
}

static void record(const char *path, char **keys, char **values, size_t count) {
    FILE *file = fopen(path, "a");
    for (size_t i = 0; i < count; i++) fprintf(file, "%s=%s%c", keys[i], values[i], i + 1 < count ? '\t' : '\n');
    fclose(file);
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void (*report)(const char *)) {
    for (size_t i = 0; i < count; i++) {
        if (!strcmp(keys[i], "mode")) snprintf(mode, sizeof mode, "%s", values[i]);
        if (!strcmp(keys[i], "when")) snprintf(when, sizeof when, "%s", values[i]);
        if (!strcmp(keys[i], "on_call")) on_call = atoi(values[i]);
        if (!strcmp(keys[i], "record")) record(values[i], keys, values, count);
    }
    if (told_to("segfault")) raise(SIGSEGV);
    if (told_to("illegal")) raise(SIGILL);
    while (told_to("stall")) pause();
    if (told_to("null")) {
        if (report) report("no NPU found");
        return NULL;
    }
    Delegate *delegate = calloc(1, sizeof *delegate);
    delegate->prepare = claim_ops;
    return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) { free(delegate); }
