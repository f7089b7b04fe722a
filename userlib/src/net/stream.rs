// SPDX-License-Identifier: MIT OR Apache-2.0

//! What TCP and Unix streams have in common.

/// The methods and traits of `$stream`, which has a `poll_receive`.
macro_rules! stream {
    ($stream:ident, $address:ty) => {
        impl $stream {
            /// The address of the other end.
            pub fn peer_addr(&self) -> io::Result<$address> {
                self.get_ref().peer_addr()
            }

            /// Waits for bytes, and returns how many it has read: 0 at the end of the stream.
            pub async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
                poll_fn(|context| self.poll_receive(context, buffer)).await
            }

            /// Like [`Self::read`], but leaves the bytes to be read again.
            pub async fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
                let peek = |socket: &_| Ok(recv(socket, &mut *buffer, RecvFlags::PEEK)?.0);
                self.io.async_io(Interest::READABLE, peek).await
            }

            /// Waits for room, and returns how many bytes it has written.
            pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
                poll_fn(|context| self.poll_send(context, bytes)).await
            }

            /// Writes all of `bytes`. If it is cancelled, some may have been written.
            pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
                while !bytes.is_empty() {
                    bytes = &bytes[self.write(bytes).await?..];
                }
                Ok(())
            }

            blocking_forms! {
                blocking_read = read(&self, buffer: &mut [u8]) -> usize;
                blocking_peek = peek(&self, buffer: &mut [u8]) -> usize;
                blocking_write = write(&self, bytes: &[u8]) -> usize;
                blocking_write_all = write_all(&self, bytes: &[u8]) -> ();
            }

            #[inline]
            fn poll_send(&self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
                self.io.poll_io(context, Interest::WRITABLE, |socket| {
                    Ok(send(socket, bytes, SendFlags::NOSIGNAL)?)
                })
            }
        }

        stream!(traits $stream);
        stream!(traits &$stream);
    };
    (traits $stream:ty) => {
        impl crate::io::AsyncRead for $stream {
            #[inline]
            fn poll_read(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                buffer: &mut [u8],
            ) -> Poll<io::Result<usize>> {
                self.poll_receive(context, buffer)
            }

            fn poll_read_vectored(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                buffers: &mut [io::IoSliceMut<'_>],
            ) -> Poll<io::Result<usize>> {
                Pin::new(&mut &self.io).poll_read_vectored(context, buffers)
            }
        }

        impl crate::io::AsyncWrite for $stream {
            #[inline]
            fn poll_write(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.poll_send(context, bytes)
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                slices: &[io::IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                self.io.poll_io(context, Interest::WRITABLE, |socket| {
                    Ok(sendmsg(socket, slices, &mut Default::default(), SendFlags::NOSIGNAL)?)
                })
            }

            fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }

            /// Ends the stream for the other end's reads. Ours go on.
            fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(self.get_ref().shutdown(std::net::Shutdown::Write))
            }
        }
    };
}
