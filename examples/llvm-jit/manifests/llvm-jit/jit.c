#include <llvm-c/Core.h>
#include <llvm-c/ExecutionEngine.h>
#include <llvm-c/Target.h>
#include <stdio.h>

int main(void) {
  LLVMModuleRef module = LLVMModuleCreateWithName("example");
  LLVMTypeRef factors[] = {LLVMInt32Type(), LLVMInt32Type()};
  LLVMValueRef times = LLVMAddFunction(module, "times", LLVMFunctionType(LLVMInt32Type(), factors, 2, 0));
  LLVMBuilderRef builder = LLVMCreateBuilder();
  LLVMPositionBuilderAtEnd(builder, LLVMAppendBasicBlock(times, "entry"));
  LLVMBuildRet(builder, LLVMBuildMul(builder, LLVMGetParam(times, 0), LLVMGetParam(times, 1), "product"));

  LLVMLinkInMCJIT();
  LLVMInitializeNativeTarget();
  LLVMInitializeNativeAsmPrinter();
  LLVMExecutionEngineRef engine;
  char *error = NULL;
  if (LLVMCreateExecutionEngineForModule(&engine, module, &error)) {
    fprintf(stderr, "%s\n", error);
    return 1;
  }
  int (*generated)(int, int) = (int (*)(int, int))LLVMGetFunctionAddress(engine, "times");
  printf("6 * 7 = %d\n", generated(6, 7));
  return 0;
}
