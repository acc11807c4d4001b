/** Runs `work` while errors record that many frames. */
export function withStackLimit<T>(frames: number, work: () => T): T {
  const { stackTraceLimit } = Error;
  // Unlike an assignment, it does not throw where Error is frozen.
  Reflect.set(Error, 'stackTraceLimit', frames);
  const result = work();
  Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  return result;
}
