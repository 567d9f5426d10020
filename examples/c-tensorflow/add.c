/* Adds two tensors with TensorFlow's eager C API. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensorflow/c/c_api.h>
#include <tensorflow/c/eager/c_api.h>

static TF_Status *status;

static void check(void) {
  if (TF_GetCode(status) != TF_OK) {
    fprintf(stderr, "%s\n", TF_Message(status));
    exit(1);
  }
}

static void add_input(TFE_Op *operation, float first, float second) {
  const int64_t shape[] = {2};
  const float values[] = {first, second};
  TF_Tensor *tensor = TF_AllocateTensor(TF_FLOAT, shape, 1, sizeof values);
  memcpy(TF_TensorData(tensor), values, sizeof values);
  TFE_TensorHandle *handle = TFE_NewTensorHandle(tensor, status);
  check();
  TFE_OpAddInput(operation, handle, status);
  check();
}

int main(void) {
  status = TF_NewStatus();
  TFE_Context *context = TFE_NewContext(TFE_NewContextOptions(), status);
  check();
  TFE_Op *add = TFE_NewOp(context, "AddV2", status);
  check();
  add_input(add, 1, 2);
  add_input(add, 10, 20);

  TFE_TensorHandle *result;
  int count = 1;
  TFE_Execute(add, &result, &count, status);
  check();
  TF_Tensor *tensor = TFE_TensorHandleResolve(result, status);
  check();
  const float *sum = TF_TensorData(tensor);
  printf("TensorFlow %s: [%g, %g]\n", TF_Version(), sum[0], sum[1]);
  return 0;
}
