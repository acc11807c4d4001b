import { fork, type ChildProcess } from 'node:child_process';

/** Its next message. Rejects if it exits first. */
export function answerOf<T>(child: ChildProcess): Promise<T> {
  return new Promise((resolve, reject) => {
    const exited = (code: number | null) => reject(new Error(`A benchmark process exited with ${code}.`));
    child.once('exit', exited).once('message', (message) => {
      child.off('exit', exited);
      resolve(message as T);
    });
  });
}

// A process that rests between its slices would drop its compiled code, and compile it again in another's slice.
const execArgv = [...process.execArgv, '--no-memory-reducer'];

/** It runs the library's source, or the built package in the folder `build`. */
export function startChild(file: string, argument: unknown, build?: string): ChildProcess {
  return fork(require.resolve(file), [JSON.stringify(argument)], {
    execArgv,
    env: { ...process.env, LIBRARY_BUILD: build },
  });
}
