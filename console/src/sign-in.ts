// This tab's sign-in. It is no cookie, so the browser never sends it for another page.

export interface SignIn {
  token: string;
  expires_at_unix: number;
  tenant: string | null;
}

const STORED = "offshoot-sign-in";
let listener: (reason?: string) => void = () => {};

export function current(): SignIn | undefined {
  return (JSON.parse(sessionStorage.getItem(STORED) ?? "null") as SignIn | null) ?? undefined;
}

export function keep(signIn: SignIn): void {
  sessionStorage.setItem(STORED, JSON.stringify(signIn));
  listener();
}

export function signOut(reason?: string): void {
  sessionStorage.removeItem(STORED);
  listener(reason);
}

export function onChange(tell: (reason?: string) => void): void {
  listener = tell;
}
