// An NVTX tool that prints the ranges it is sent. The numbers are NVTX's callback ids.
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef struct {
  uint16_t version, size;
  uint32_t category, color_type, color, payload_type, reserved;
  uint64_t payload;
  int32_t message_type;
  const char *message;  // a registered string is its own text here
} Attributes;

typedef struct {
  size_t size;
  int (*get_table)(int module, void ****table, unsigned *size);
} Callbacks;

static void *create_domain(const char *name) { return strdup(name); }
static void *register_string(void *domain, const char *text) { return strdup(text); }
static int push(const char *domain, const Attributes *range) {
  return fprintf(stderr, "nvtx %s push %s\n", domain, range->message);
}
static int pop(const char *domain) { return fprintf(stderr, "nvtx %s pop\n", domain); }

int InitializeInjectionNvtx2(const void *(*get_export_table)(uint32_t)) {
  void ***table;
  unsigned size;
  ((const Callbacks *)get_export_table(1))->get_table(5, &table, &size);
  *table[4] = push, *table[5] = pop, *table[10] = register_string, *table[12] = create_domain;
  return 1;
}
