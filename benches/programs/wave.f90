! OpenACC: the wave equation in three dimensions, by a seven-point stencil. Gangs share the columns, and lanes run along them.
program wave
  implicit none
  integer, parameter :: n = 128, steps = 45
  real(8), parameter :: courant = 0.25d0
  real(8), allocatable, dimension(:, :, :) :: height, rate
  integer :: step, i, j, k

  allocate (height(0:n + 1, 0:n + 1, 0:n + 1), rate(0:n + 1, 0:n + 1, 0:n + 1), source=0d0)
  height(n / 4:n / 2, n / 4:n / 2, n / 4:n / 2) = 1

  !$acc data copy(height) copyin(rate)
  do step = 1, steps
    !$acc parallel loop gang collapse(2) present(height, rate)
    do k = 1, n
      do j = 1, n
        !$acc loop vector
        do i = 1, n
          rate(i, j, k) = rate(i, j, k) + courant * (height(i - 1, j, k) + height(i + 1, j, k) &
            + height(i, j - 1, k) + height(i, j + 1, k) + height(i, j, k - 1) + height(i, j, k + 1) - 6 * height(i, j, k))
        end do
      end do
    end do
    !$acc parallel loop gang collapse(2) present(height, rate)
    do k = 1, n
      do j = 1, n
        !$acc loop vector
        do i = 1, n
          height(i, j, k) = height(i, j, k) + rate(i, j, k)
        end do
      end do
    end do
  end do
  !$acc end data

  print '(a, es13.5)', 'result=', sum(height**2)
end program
