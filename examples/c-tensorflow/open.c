/* Loads the library that the argument names with dlopen, and nothing else of TensorFlow's. */
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **arguments) {
  void *library = dlopen(arguments[count - 1], RTLD_NOW | RTLD_LOCAL);
  const char *(*version)(void) = library ? dlsym(library, "TF_Version") : NULL;
  if (!version) {
    fprintf(stderr, "%s\n", dlerror());
    return 1;
  }
  printf("TensorFlow %s\n", version());
  return 0;
}
