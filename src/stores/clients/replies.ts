/** Whether the error is an answer from the server. node-redis gives those no name, but each begins with its code. */
export function isReply(error: unknown, message?: RegExp): error is Error {
  if (!(error instanceof Error)) return false;
  return (
    (error.name === 'ReplyError' || /^[A-Z]{3,} /.test(error.message)) && (!message || message.test(error.message))
  );
}
