! A blast wave in an ideal gas, on a staggered grid: the equation of state, artificial viscosity, the
! time step by a `min` reduction, acceleration, and the change of density and energy.
program hydro
  implicit none
  integer, parameter :: n = 512, steps = 60
  real(8), parameter :: gamma = 1.4d0, dx = 1d0 / n
  real(8), allocatable, dimension(:, :) :: density, energy, pressure, sound, viscosity, u, v
  real(8) :: dt, time, divergence, speed, work
  integer :: step, i, j

  allocate (density(n, n), energy(n, n), pressure(n, n), sound(n, n), viscosity(n, n), source=1d0)
  allocate (u(n + 1, n), v(n, n + 1), source=0d0)
  energy(:n / 4, :n / 4) = 2.5d0
  time = 0

  !$omp target data map(tofrom: density, energy, u, v) map(alloc: pressure, sound, viscosity)
  do step = 1, steps
    !$omp target teams distribute parallel do collapse(2) private(divergence)
    do j = 1, n
      do i = 1, n
        pressure(i, j) = (gamma - 1) * density(i, j) * energy(i, j)
        sound(i, j) = sqrt(gamma * pressure(i, j) / density(i, j))
        divergence = u(i + 1, j) - u(i, j) + v(i, j + 1) - v(i, j)
        if (divergence < 0) then
          viscosity(i, j) = density(i, j) * divergence * (2 * divergence - 0.3d0 * sound(i, j))
        else
          viscosity(i, j) = 0
        end if
      end do
    end do

    dt = huge(dt)
    !$omp target teams distribute parallel do collapse(2) private(speed) reduction(min:dt)
    do j = 1, n
      do i = 1, n
        speed = sqrt(sound(i, j)**2 + 2 * viscosity(i, j) / density(i, j))
        speed = speed + max(abs(u(i, j)), abs(v(i, j)))
        dt = min(dt, 0.4d0 * dx / speed)
      end do
    end do

    !$omp target teams distribute parallel do collapse(2)
    do j = 1, n
      do i = 1, n
        if (i > 1) u(i, j) = u(i, j) - 2 * dt / (dx * (density(i, j) + density(i - 1, j))) &
          * (pressure(i, j) + viscosity(i, j) - pressure(i - 1, j) - viscosity(i - 1, j))
        if (j > 1) v(i, j) = v(i, j) - 2 * dt / (dx * (density(i, j) + density(i, j - 1))) &
          * (pressure(i, j) + viscosity(i, j) - pressure(i, j - 1) - viscosity(i, j - 1))
      end do
    end do

    !$omp target teams distribute parallel do collapse(2) private(divergence, work)
    do j = 1, n
      do i = 1, n
        divergence = dt / dx * (u(i + 1, j) - u(i, j) + v(i, j + 1) - v(i, j))
        work = (pressure(i, j) + viscosity(i, j)) * divergence / density(i, j)
        energy(i, j) = max(energy(i, j) - work, 1d-6)
        density(i, j) = density(i, j) / (1 + divergence)
      end do
    end do
    time = time + dt
  end do
  !$omp end target data

  print '(a, 3es13.5)', 'result=', time, sum(density * energy), maxval(u)
end program
