// The library shares a driver's connection with its user, and whoever watches that must tell the two apart.
let sending = false;

export function sendOwn(send: () => unknown): void {
  sending = true;
  try {
    send();
  } finally {
    sending = false;
  }
}

export function isSendingOwn(): boolean {
  return sending;
}
